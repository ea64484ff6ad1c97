//! Pinning images in a registry, and building from the pins.

use hbuild_core::ErrorKind;
use hbuild_toolchains::{Fetcher, OciRequest, Request, Settings};

use crate::archives::{gzip, tar};
use crate::bench::{Bench, fails, local, strings};
use crate::images::{Images, digest_of};
use crate::pull::{build, pull, request};
use crate::registry::Registry;

#[test]
fn a_tag_is_pinned_for_each_architecture_until_an_update() {
    for make in [Images::oci, Images::docker] {
        let bench = Bench::new();
        let fetcher = Fetcher::new(local());
        let registry = Registry::start(&bench.folder.path().join("registry"), None);
        let publish = |version: &str| {
            let mut images = make();
            let both = ["arm64", "amd64"].map(|cpu| {
                let top = tar(&[&format!("is={cpu} {version}"), ".wh.gone="]);
                images.image(cpu, &[gzip(&tar(&["base=1", "gone=1"])), gzip(&top)])
            });
            let index = images.index(&both);
            registry.push(&images, "stable");
            index
        };
        let first = publish("old");
        let intel = registry.request(":stable");
        let arm = OciRequest { architecture: "aarch64".to_owned(), ..intel.clone() };
        fails(
            build(&bench, &fetcher, &intel),
            ErrorKind::Input,
            &["no pins for //:a", "hbuild lock"],
        );
        assert_eq!(pull(&bench, &fetcher, &arm).unwrap(), ["base=1", "is=arm64 old"]);
        bench.pin(&fetcher, Request::Oci(intel.clone()), false).unwrap();
        assert!(!bench.lock_text().contains("127.0.0.1"));

        publish("new");
        bench.ran();
        assert_eq!(pull(&bench, &fetcher, &intel).unwrap(), ["base=1", "is=amd64 old"]);
        assert_eq!(bench.ran().len(), 3, "only the top layer is fetched and unpacked");
        let offline = Fetcher::new(Settings { offline: true, ..local() });
        let (_, env) = build(&bench, &offline, &arm).unwrap();
        assert_eq!((&*env["CPU"], &*env["ODD"]), ("arm64", "a=\"b\\\n"));

        let changes = bench.pin(&fetcher, Request::Oci(intel.clone()), true).unwrap();
        assert!(
            changes[0].contains("updated sha256:") && changes[0].contains("2 layers"),
            "{changes:?}"
        );
        assert_eq!(build(&bench, &fetcher, &intel).unwrap().0[1], "is=amd64 new");
        let by_digest = registry.request(&format!(":stable@{}", digest_of(&first)));
        fails(
            build(&bench, &fetcher, &by_digest),
            ErrorKind::Input,
            &["the image of //:a has changed"],
        );
        assert_eq!(pull(&bench, &fetcher, &by_digest).unwrap()[1], "is=amd64 old");
    }
}

#[test]
fn a_mirror_stands_in_for_a_registry() {
    let bench = Bench::new();
    let mut images = Images::oci();
    let registry = Registry::start(&bench.folder.path().join("registry"), None);
    images.image("amd64", &[tar(&["a=1"])]);
    registry.push(&images, "latest");
    let through = |mirrors: &[&str]| {
        let mirrors = [("registry.invalid".to_owned(), strings(mirrors))].into();
        pull(
            &Bench::new(),
            &Fetcher::new(Settings { mirrors, ..local() }),
            &request("registry.invalid/tools"),
        )
    };
    assert_eq!(through(&[&format!("http://{}/vendor", registry.server)]).unwrap(), ["a=1"]);
    fails(through(&[]), ErrorKind::Host, &["https://registry.invalid/v2/tools/", "--mirrors-only"]);
    fails(through(&["http://mirror.invalid"]), ErrorKind::Host, &["plain HTTP"]);

    let fetcher = Fetcher::new(local());
    fails(
        pull(&bench, &fetcher, &registry.request(":typo")),
        ErrorKind::Host,
        &["vendor/tools:typo", "its tag"],
    );
    let arm = OciRequest { architecture: "aarch64".to_owned(), ..registry.request("") };
    fails(
        pull(&bench, &fetcher, &arm),
        ErrorKind::Input,
        &["no image for linux/arm64, only for linux/amd64"],
    );
    for name in [
        "",
        "a.invalid/UPPER",
        "https://a.invalid/b",
        "me:hunter2@a.invalid/b",
        "a.invalid/b@sha256:12",
    ] {
        let said = fails(
            pull(&bench, &fetcher, &request(name)),
            ErrorKind::Input,
            &["does not name an image"],
        );
        assert!(!said.contains("hunter2"));
    }
}
