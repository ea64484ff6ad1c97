//! No build gets a Git LFS pointer in the place of a file.

use crate::harness::Workspace;

/// Makes `../up`, a repository that keeps `gpu/kernel.co` in Git LFS, and returns its commit.
pub fn upstream(ws: &Workspace) -> String {
    ws.shell(&format!(
        r#"git init -q ../up; cd ../up; mkdir gpu; echo '*.co filter=lfs -text' > .gitattributes
        printf {token} > object; id=$(sha256sum object | cut -c -64); size=$(wc -c < object)
        folder=.git/lfs/objects/$(echo $id | cut -c 1-2)/$(echo $id | cut -c 3-4)
        mkdir -p $folder; mv object $folder/$id
        printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %s\n' $id $size > gpu/kernel.co
        git add .; git -c user.name=T -c user.email=t@test commit -qm first; git rev-parse HEAD"#,
        token = ws.token
    ))
}

fn declare(ws: &Workspace, name: &str, commit: &str, more: &str) {
    let url = ws.outside("up");
    ws.declare(&format!("git(name = {name:?}, urls = [{url:?}], commit = {commit:?}, {more})"));
}

#[test]
fn fetch_and_vendor_bring_the_objects_along() {
    let ws = Workspace::bare().with_empty_store();
    let commit = upstream(&ws);
    declare(&ws, "whole", &commit, "");
    declare(&ws, "pointers", &commit, "lfs_pointers = True");
    ws.build("vendor :whole -o ../vendor");
    ws.build("fetch :whole");
    ws.shell("rm -rf ../up");
    for flags in ["", "--store ../other --vendor ../vendor"] {
        ws.shell("rm -rf hbuild-out");
        ws.build(&format!(":whole :pointers --offline {flags}"));
        assert_eq!(ws.output("whole/gpu/kernel.co"), ws.token);
        assert!(ws.output("pointers/gpu/kernel.co").starts_with("version "));
    }
}

#[test]
fn a_pointer_in_a_local_folder_or_an_override_is_refused() {
    let ws = Workspace::bare();
    declare(&ws, "code", &upstream(&ws), "");
    let refusal = ["kernel.co is a Git LFS pointer", "git lfs pull"];
    ws.run(":code --override-source //:code=../up/gpu").exits(2, &refusal);

    ws.shell("cp -r ../up/gpu .; touch gpu/other");
    ws.declare("folder(name = 'all', path = 'gpu')");
    ws.declare("folder(name = 'rest', path = 'gpu', exclude = ['*.co'])");
    ws.build(":all");
    ws.shell("cp ../up/.gitattributes gpu");
    ws.run(":all").exits(2, &refusal);
    ws.build(":rest");
}

#[test]
fn a_pointer_in_an_archive_is_refused_unless_it_is_accepted() {
    let ws = Workspace::bare();
    upstream(&ws);
    let sha256 = ws.shell("cd ..; git -C up archive HEAD > up.tar; sha256sum up.tar | cut -c -64");
    let url = format!("file://{}", ws.outside("up.tar").display());
    for (name, more) in [("plain", ""), ("accepted", "lfs_pointers = True")] {
        ws.declare(&format!(
            "fetch(name = {name:?}, urls = [{url:?}], sha256 = {sha256:?}, {more})"
        ));
    }
    ws.run(":plain").exits(2, &["`gpu/kernel.co` is a Git LFS pointer", "lfs_pointers = True"]);
    ws.build(":accepted");
}
