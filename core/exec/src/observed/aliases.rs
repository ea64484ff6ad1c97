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

    /// Whether a folder in the caller's `path` has a fixed name in its place.
    pub fn hides_a_folder_of(&self, path: &str) -> bool {
        self.0.iter().any(|(random, _)| path.contains(&format!("/{random}/")))
    }

    /// Whether the text file at `output` gets the caller's names. Assembly and preprocessed text keep
    /// the fixed ones, as objects do, since they go on into other steps' keys and outputs.
    pub fn are_restored_in(&self, output: &str) -> bool {
        ![".s", ".ll", ".ptx", ".i", ".ii", ".hipi", ".cui"].iter().any(|it| output.ends_with(it))
    }

    /// A step's `text`, as the caller sees it.
    pub fn restore(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (random, fixed)| text.replace(fixed, random))
    }
}
