//! Fixed names that stand in for random ones, so that equal work gets equal keys.

/// Pairs of a random name and its fixed stand-in.
#[derive(Clone, Debug, Default)]
pub struct Aliases(Vec<(String, String)>);

impl Aliases {
    /// Lets `fixed` stand for `random`.
    pub fn add(&mut self, random: &str, fixed: &str) {
        self.0.push((random.to_owned(), fixed.to_owned()));
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The caller's `text`, as a step sees it.
    pub fn fix(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (random, fixed)| text.replace(random, fixed))
    }

    /// A step's `text`, as the caller sees it.
    pub fn restore(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (random, fixed)| text.replace(fixed, random))
    }
}
