//! `hbuild info`: the settings in force, and where each was made. It shows no secret, and neither
//! opens the store nor uses the network.

use hbuild_core::{Result, text};
use hbuild_remote::{Address, Credentials, Role};
use serde_json::{Map, Value, json};

use super::{Context, Outcome};
use crate::settings::remote::Remote;
use crate::settings::{
    self, Chosen, Executor, Flags, Layers, Sandbox, SettingOrigin, Warn, cache, credentials, values,
};
use crate::ui;

const VERSION: u32 = 1;

struct Row {
    name: String,
    value: Value,
    /// The value as people read it.
    shown: String,
    origin: SettingOrigin,
}

#[derive(Default)]
struct Rows(Vec<Row>);

pub fn run(cx: &Context, as_json: bool) -> Result<Outcome> {
    let flags = &cx.settings.flags;
    let layers = cx.settings.layers()?.clone().with_targets(flags)?;
    let mut rows = Rows::default();
    rows.of_building(flags, &layers, cx.settings.architecture());
    rows.of_the_store(&layers)?;
    rows.of_downloads(&layers);
    rows.of_the_cache(flags, &layers, &mut |warning| cx.warn(warning))?;
    rows.of_the_executor(flags, &layers)?;

    let root = layers.root.map(text::encode);
    let user_file = settings::user_file();
    if as_json {
        let setting = |Row { name, value, origin, .. }| {
            (name, json!({ "value": value, "layer": layer(&origin), "source": origin.to_string() }))
        };
        let info = json!({
            "version": VERSION,
            "hbuild": env!("CARGO_PKG_VERSION"),
            "workspace": root,
            "user_file": user_file.map(text::encode),
            "settings": rows.0.into_iter().map(setting).collect::<Map<_, _>>(),
        });
        ui::data(&format!("{info:#}"));
        return Ok(Outcome::default());
    }
    let user_file = user_file.map(|path| match path.exists() {
        true => text::encode(path),
        false => format!("{} (not there)", text::encode(path)),
    });
    let width = |of: fn(&Row) -> &str| rows.0.iter().map(|row| of(row).chars().count()).max();
    let names = width(|row| &row.name).unwrap_or(0);
    let shown = width(|row| &row.shown).unwrap_or(0).min(40);
    let line = |name: &str, value: &str, origin: &str| {
        ui::data(ui::line(&format!("{name:names$}  {value:shown$}  {origin}")).trim_end())
    };
    line("hbuild", env!("CARGO_PKG_VERSION"), "");
    line("workspace", root.as_deref().unwrap_or("none"), "");
    line("user file", user_file.as_deref().unwrap_or("none"), "");
    ui::data("");
    rows.0.iter().for_each(|row| line(&row.name, &row.shown, &row.origin.to_string()));
    Ok(Outcome::default())
}

impl Rows {
    fn of_building(&mut self, flags: &Flags, layers: &Layers, architecture: &str) {
        let flag = |name, is_given| {
            if is_given { SettingOrigin::Flag(name) } else { SettingOrigin::Default }
        };
        self.add("gfx", Some(layers.gfx()));
        self.add("sm", Some(layers.sm()));
        let mut defines = std::collections::BTreeMap::new();
        for (layer, origin) in layers.each("define").into_iter().rev() {
            let chosen = |value: &String| Chosen { value: value.clone(), origin: origin.clone() };
            defines.extend(layer.defines.iter().map(|(name, value)| (name, chosen(value))));
        }
        for (name, value) in defines {
            self.add(&format!("defines.{name}"), Some(value));
        }
        let origin = flag("arch", flags.arch.is_some());
        self.add("arch", Some(Chosen { value: architecture, origin }));
        let value = match flags.sandbox {
            Sandbox::Auto => "auto",
            Sandbox::Namespaces => "namespaces",
            Sandbox::Landlock => "landlock",
        };
        let origin = flag("sandbox", flags.sandbox != Sandbox::Auto);
        self.add("sandbox", Some(Chosen { value, origin }));
        let origin = flag("no-offload", flags.no_offload);
        self.add("offload", Some(Chosen { value: !flags.no_offload, origin }));
        self.add("jobs", Some(layers.jobs()));
        self.add_size("memory", Some(layers.memory()));
        self.add("keep-going", Some(layers.keep_going()));
    }

    fn of_the_store(&mut self, layers: &Layers) -> Result<()> {
        let store = layers.store()?;
        let absolute = std::path::absolute(&store.value)?;
        self.add("store", Some(store.map(|_| text::encode(absolute))));
        let size = layers.max_size_or_default()?;
        self.add("max-size", Some(size.clone()));
        self.show_as(Some(size.value.map_or_else(|| "off".to_owned(), ui::bytes)));
        let age = layers.max_age();
        self.add_time("max-age", age.clone());
        let usual = age.filter(|age| age.origin == SettingOrigin::Default);
        self.show_as(usual.map(|age| format!("{}, for `gc` only", values::spell_age(age.value))));
        Ok(())
    }

    fn of_the_executor(&mut self, flags: &Flags, layers: &Layers) -> Result<()> {
        if let Some(executor) = Executor::resolve(flags, layers)? {
            self.add("executor", Some(executor.address.map(|address| address.to_string())));
            self.add("remote-jobs", Some(executor.jobs));
            self.add("executor-trusted", Some(executor.is_trusted));
            self.add("local-fallback", Some(executor.falls_back));
        }
        Ok(())
    }

    fn of_downloads(&mut self, layers: &Layers) {
        self.add("offline", Some(layers.offline()));
        self.add("mirrors-only", Some(layers.mirrors_only()));
        // The user's mirrors follow the workspace's, so one name can have two rows.
        for (layer, origin) in layers.each("mirrors") {
            for (name, urls) in &layer.mirrors {
                let is_second =
                    origin == SettingOrigin::User && layers.workspace.mirrors.contains_key(name);
                let name = format!("mirrors.{name}{}", if is_second { ".then" } else { "" });
                let value: Vec<_> =
                    urls.iter().map(|url| hbuild_toolchains::without_secrets(url)).collect();
                self.add(&name, Some(Chosen { value, origin: origin.clone() }));
            }
        }
    }

    fn of_the_cache(&mut self, flags: &Flags, layers: &Layers, warn: Warn) -> Result<()> {
        match Remote::resolve(flags, layers, warn)? {
            None => self.add::<&str>("remote", None),
            Some(Remote { address, credentials, read_only, ca, timeout }) => {
                self.add("remote", Some(address.clone().map(|address| address.to_string())));
                self.of_credentials(&address.value, &credentials, flags, layers);
                self.add("remote-read-only", Some(read_only));
                self.add("remote-ca", ca.map(|ca| ca.map(text::encode)));
                self.add_time("remote-timeout", Some(timeout));
            }
        }
        let origin = match flags.signing_key {
            Some(_) => SettingOrigin::Flag("signing-key"),
            None => SettingOrigin::Variable("signing-key"),
        };
        let public =
            cache::signer(flags, layers.root.as_deref(), warn)?.map(|key| key.public().to_string());
        self.add("signs-as", public.map(|value| Chosen { value, origin }));
        let trusted = cache::trusted_keys(flags, layers)?;
        let spelt = |keys: Vec<_>| keys.iter().map(ToString::to_string).collect::<Vec<_>>();
        let is_open = trusted.is_none();
        self.add("trusted-keys", trusted.map(|keys| keys.map(spelt)));
        self.show_as(is_open.then(|| "any result of the cache counts".to_owned()));
        Ok(())
    }

    /// Says which credentials the cache gets, and nothing of what they hold.
    fn of_credentials(
        &mut self,
        address: &Address,
        sent: &Credentials,
        flags: &Flags,
        layers: &Layers,
    ) {
        let set = credentials::set_variables(Role::Cache);
        let gets_headers = !sent.is_empty() && !matches!(address, Address::Bucket(_));
        let names = ["token", "remote-login", "remote-headers"];
        for (name, variable) in names.into_iter().zip(Role::Cache.variables()) {
            let chosen = Chosen { value: "set", origin: SettingOrigin::Variable(name) };
            self.add(name, (gets_headers && set.contains(&variable)).then_some(chosen));
        }
        let certificate = credentials::certificate_setting(flags, layers);
        let certificate = certificate.filter(|_| sent.certificate.is_some());
        self.add("remote-cert", certificate.map(|chosen| chosen.map(|_| "set")));
        if let Address::Bucket(_) = address {
            self.add(
                "aws-login",
                sent.aws.as_ref().map(|login| Chosen::by_default(login.source())),
            );
        }
    }

    fn add<T: Into<Value>>(&mut self, name: &str, chosen: Option<Chosen<T>>) {
        let Chosen { value, origin } = chosen.map(|it| it.map(Into::into)).unwrap_or_default();
        self.0.push(Row { name: name.to_owned(), shown: words(&value), value, origin });
    }

    fn add_size(&mut self, name: &str, size: Option<Chosen<u64>>) {
        self.add(name, size.clone());
        self.show_as(size.map(|size| ui::bytes(size.value)));
    }

    fn add_time(&mut self, name: &str, time: Option<Chosen<std::time::Duration>>) {
        self.add(name, time.clone().map(|time| time.map(|time| time.as_secs())));
        self.show_as(time.map(|time| values::spell_age(time.value)));
    }

    /// Gives the last row other words.
    fn show_as(&mut self, words: Option<String>) {
        if let Some((row, words)) = self.0.last_mut().zip(words) {
            row.shown = words;
        }
    }
}

fn words(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(words).collect::<Vec<_>>().join(", ")
        }
        Value::Array(_) | Value::Null => "none".to_owned(),
        other => other.to_string(),
    }
}

fn layer(origin: &SettingOrigin) -> &'static str {
    match origin {
        SettingOrigin::Flag(_) => "flag",
        SettingOrigin::Variable(_) => "environment",
        SettingOrigin::Workspace => "workspace",
        SettingOrigin::User => "user",
        SettingOrigin::Default => "default",
    }
}
