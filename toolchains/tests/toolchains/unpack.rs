//! Archives of each format, and those that are refused.

use std::ffi::OsStr;
use std::io::{Cursor, Read, Write};
use std::os::unix::ffi::OsStrExt;

use hbuild_core::ErrorKind::Input;
use hbuild_core::{Result, text};
use hbuild_toolchains::unpack;
use zip::write::SimpleFileOptions;

use crate::bench::{Bench, fails};
use crate::repository::{gzip, tar};

fn unpacked(archive: &[u8]) -> Result<Vec<String>> {
    let bench = Bench::new();
    bench.run(unpack("download", false), &[bench.file(archive)]).map(|tree| bench.list(&tree))
}

#[test]
fn each_compression_is_told_by_content_even_in_several_members() {
    let archive = tar(&[
        "./",
        "./p-1/a=old",
        "p-1/a=A",
        "p-1/bin/x*=X",
        "p-1/bin/y >> ./p-1/bin/x",
        "p-1/e/",
        "p-1/l -> /a",
    ]);
    type Compress = fn(&[u8]) -> Vec<u8>;
    let compressors: [Compress; 5] = [
        <[u8]>::to_vec,
        gzip,
        |data| liblzma::encode_all(data, 0).unwrap(),
        |data| zstd::encode_all(data, 1).unwrap(),
        |data| {
            let mut packed = Vec::new();
            bzip2::read::BzEncoder::new(data, bzip2::Compression::fast())
                .read_to_end(&mut packed)
                .unwrap();
            packed
        },
    ];
    for compress in compressors {
        let packed = [compress(&archive[..100]), compress(&archive[100..])].concat();
        assert_eq!(unpacked(&packed).unwrap(), ["a=A", "bin/x*=X", "bin/y*=X", "e/", "l -> /a"]);
    }
}

#[test]
fn only_a_sole_top_folder_is_dropped() {
    assert_eq!(unpacked(&tar(&["a/x=1", "b=2"])).unwrap(), ["a/x=1", "b=2"]);
    assert_eq!(unpacked(&tar(&["a=1"])).unwrap(), ["a=1"]);
    assert_eq!(unpacked(&[gzip(&tar(&["a/b/c=1"])), vec![0; 100]].concat()).unwrap(), ["b/c=1"]);
}

#[test]
fn other_files_keep_their_bytes() {
    for content in
        [Vec::new(), b"BZh9 text".to_vec(), vec![0; 2000], vec![b'7'; 2000], gzip(b"no archive")]
    {
        assert_eq!(
            unpacked(&content).unwrap(),
            [format!("download={}", String::from_utf8_lossy(&content))]
        );
    }
}

#[test]
fn long_pax_and_non_utf8_names_survive() {
    let long = "n".repeat(200);
    let odd = OsStr::from_bytes(b"caf\xe9");
    let mut archive = tar::Builder::new(Vec::new());
    let add = |archive: &mut tar::Builder<_>, kind, name: &OsStr, content: &[u8]| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, content).unwrap();
    };
    add(
        &mut archive,
        tar::EntryType::XGlobalHeader,
        "pax_global_header".as_ref(),
        b"13 comment=x\n",
    );
    add(&mut archive, tar::EntryType::Fifo, "pipe".as_ref(), b"");
    add(&mut archive, tar::EntryType::Regular, long.as_ref(), b"1");
    add(&mut archive, tar::EntryType::Regular, odd, b"2");
    archive.append_pax_extensions([("path", &b"pax/name"[..])]).unwrap();
    add(&mut archive, tar::EntryType::Regular, "short".as_ref(), b"3");
    let expected =
        [format!("{}=2", text::encode(odd)), format!("{long}=1"), "pax/name=3".to_owned()];
    assert_eq!(unpacked(&archive.into_inner().unwrap()).unwrap(), expected);
}

#[test]
fn zip_keeps_modes_and_links() {
    let zip = |name: &str| {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let options = SimpleFileOptions::default();
        zip.add_directory("p/e", options).unwrap();
        zip.add_symlink("p/l", "x", options).unwrap();
        zip.start_file(name, options.unix_permissions(0o755)).unwrap();
        zip.write_all(b"X").unwrap();
        zip.finish().unwrap().into_inner()
    };
    assert_eq!(unpacked(&zip("p/x")).unwrap(), ["e/", "l -> x", "x*=X"]);
    fails(unpacked(&zip("../x")), Input, &["escapes"]);
    fails(unpacked(&zip("p/x")[..60]), Input, &["damaged"]);
}

#[test]
fn members_that_escape_are_refused() {
    let cases: [(&[&str], &str); 6] = [
        (&["a/../../x=1"], "`a/../../x` escapes"),
        (&["/x=1"], "absolute path"),
        (&["l -> ..", "l/x=1"], "through the symlink `l`"),
        (&["l -> /tmp", "l/"], "through the symlink `l`"),
        (&["h >> ../x"], "the hard link `h`: `../x` escapes"),
        (&["l -> /tmp", "h >> l/x"], "no earlier file"),
    ];
    for (members, said) in cases {
        fails(unpacked(&tar(members)), Input, &["cannot unpack download", said]);
    }
}

#[test]
fn damage_is_noticed() {
    let archive = tar(&[&format!("a={}", "x".repeat(3000))]);
    let mut wrong_sum = gzip(&archive);
    *wrong_sum.iter_mut().nth_back(6).unwrap() ^= 1;
    for bad in [&archive[..1000], &gzip(&archive)[..40], &wrong_sum] {
        fails(unpacked(bad), Input, &["damaged or cut short"]);
    }
}

#[test]
fn bombs_are_refused_before_they_fill_the_disk_or_memory() {
    for (kind, said) in
        [(tar::EntryType::Regular, "more than 1 GiB"), (tar::EntryType::GNULongName, "16 MiB")]
    {
        let mut header = tar::Header::new_gnu();
        header.set_path("big").unwrap();
        header.set_entry_type(kind);
        header.set_size(1 << 40);
        header.set_cksum();
        let content = header.as_bytes().chain(std::io::repeat(1).take(20 << 20));
        fails(unpacked(&zstd::encode_all(content, 1).unwrap()), Input, &[said]);
    }
}

#[test]
fn folders_that_nest_without_end_are_refused() {
    let mut archive = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(0);
    header.set_mode(0o644);
    archive.append_data(&mut header, "d/".repeat(300) + "file", std::io::empty()).unwrap();
    fails(unpacked(&archive.into_inner().unwrap()), Input, &["nest more than 256 deep"]);
}
