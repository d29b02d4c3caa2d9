//! Names for stripped libraries: from `--binary`, from MiniDebugInfo and from a debuginfod server.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use profiler::{Config, marker};
use support::native::{Library, compile};
use support::{Child, ProfileFile};

use crate::{fails, profiler, shell, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        functions_that_are_known_by_their_bounds_get_names_from_that_build_alone,
        mini_debug_info_is_joined_with_the_exported_names,
        a_debug_file_is_downloaded_once_and_only_if_asked_for,
        a_failing_server_gets_one_note_and_the_next_is_asked => mostly_waits,
    ]
}

extern "C" fn callback() {
    marker!("called back", stack: true);
}

fn functions_that_are_known_by_their_bounds_get_names_from_that_build_alone() {
    let flags = ["-DNAME=private", "-Wl,--build-id=none"];
    compile("private.c", "full", &flags);
    // Its code differs, but only beyond the first page.
    compile("private.c", "other", &[&flags[..], &["-Dlong=unsigned"]].concat());
    shell("strip libfull.so -o libbare.so; strip --strip-debug libfull.so -o names");
    profiler::start(Config::default()).unwrap();
    Library::open(Path::new("./libbare.so")).call_back(c"enter", callback);
    profiler::stop().unwrap().save("p.json").unwrap();

    let function = |path| {
        let file = ProfileFile::read(path);
        let stack = &file.markers("called back")[0].stack;
        stack[stack.position("enter").unwrap() - 1].function.clone()
    };
    assert!(function("p.json").starts_with("libbare.so+0x"));
    text("symbolicate p.json --binary names -o named.json");
    assert_eq!(function("named.json"), "private");
    fails("symbolicate p.json --binary libother.so", 1, "another build");
}

/// Builds `libNAME.so` with the build id `ID`, stripped, and its debug file `ID`. Its private function is `NAME`.
fn build_stripped(name: &str, id: &str) {
    compile("private.c", name, &[&format!("-DNAME={name}"), &format!("-Wl,--build-id=0x{id}")]);
    shell(&format!("objcopy --only-keep-debug lib{name}.so {id}; strip lib{name}.so"));
}

/// Records a call through each library, to `p.json` and `p.rec`.
fn record_through(names: &[&str]) {
    profiler::start(Config::default().recording_file("live.rec").capacity(1 << 20)).unwrap();
    for name in names {
        Library::open(Path::new(&format!("./lib{name}.so"))).call_back(c"enter", callback);
    }
    fs::copy("live.rec", "p.rec").unwrap();
    profiler::stop().unwrap().save("p.json").unwrap();
}

/// The function that `enter` has called in each library, and the number of warnings about those libraries.
fn private_functions(path: &str) -> (Vec<String>, usize) {
    let file = ProfileFile::read(path);
    // Each library calls back twice.
    let stacks = file.markers("called back").into_iter().step_by(2).map(|marker| &marker.stack);
    let functions = stacks.map(|stack| stack[stack.position("enter").unwrap() - 1].function.clone());
    let is_about_ours = |text: &str| text.contains("libone.so") || text.contains("libtwo.so");
    let warnings = file.extra_section("Warnings");
    (functions.collect(), warnings.iter().filter(|(_, text)| is_about_ours(text.as_str().unwrap())).count())
}

fn mini_debug_info_is_joined_with_the_exported_names() {
    build_stripped("one", "1111111111111111");
    record_through(&["one"]);
    assert_eq!(private_functions("p.json").1, 1);
    fails("symbolicate p.json", 1, "found no symbols");

    let embed = |script: &str| {
        shell(&format!("{script}; objcopy -R .gnu_debugdata --add-section .gnu_debugdata=mini.xz libone.so"));
    };
    // The packed data is damaged, and the index stays whole.
    embed("objcopy -S -K one 1111111111111111 mini; xz -k mini; printf '??' | dd of=mini.xz bs=1 seek=99 conv=notrunc");
    text("recover p.rec -o damaged.json");
    assert_eq!(private_functions("damaged.json"), private_functions("p.json"));

    embed("xz -f --block-size=500 mini");
    for command in ["symbolicate p.json", "recover p.rec"] {
        text(&format!("{command} -o named.json"));
        assert_eq!(private_functions("named.json"), (vec!["one".to_owned()], 0), "{command}");
    }
}

/// Serves on loopback, and reports the head of each request before it answers. `answer` is given the path. For `None`
/// the server stays silent.
fn serve(answer: impl Fn(&str) -> Option<(String, Vec<u8>)> + Send + 'static) -> (u16, Receiver<String>) {
    let (listener, (report, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        let mut unanswered = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let head = Vec::from_iter(lines).join("\n");
            let _ = report.send(head.clone());
            match answer(head.split(' ').nth(1).unwrap()) {
                Some((status, body)) => {
                    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
                    let _ = stream.write_all(&[head.into_bytes(), body].concat());
                }
                None => unanswered.push(stream),
            }
        }
    });
    (port, requests)
}

/// Answers with the file that is named after the build id in `path`.
fn debug_file(path: &str) -> Option<(String, Vec<u8>)> {
    let file = fs::read(path.rsplit('/').nth(1).unwrap());
    Some(file.map_or(("404 Not Found".into(), Vec::new()), |bytes| ("200 OK".into(), bytes)))
}

fn asking(urls: &str, arguments: &str) -> Child {
    profiler(arguments).env("DEBUGINFOD_URLS", urls).env("DEBUGINFOD_CACHE_PATH", "cache")
}

fn a_debug_file_is_downloaded_once_and_only_if_asked_for() {
    build_stripped("one", "1111111111111111");
    compile("private.c", "two", &["-DNAME=two", "-g0", "-Wl,--build-id=0x2222222222222222"]);
    record_through(&["one", "two"]);
    let (store, downloads) = serve(debug_file);
    let (front, requests) =
        serve(move |path| Some((format!("302 Found\r\nLocation: http://127.0.0.1:{store}{path}"), Vec::new())));
    // Another client has noted that no server had it.
    shell("mkdir -p cache/1111111111111111; touch cache/1111111111111111/debuginfo");

    for command in ["recover p.rec", "symbolicate p.json"] {
        let url = format!("http://me:secret@127.0.0.1:{front}/prefix/");
        asking(&url, &format!("{command} -o named.json")).run().assert_success();
        assert_eq!(private_functions("named.json"), (vec!["one".to_owned(), "two".to_owned()], 0), "{command}");
        assert!(ProfileFile::read("named.json").markers("called back")[0].stack.has("inlined"));
    }
    // The C library may be asked for too.
    let is_ours = |head: &String| head.contains("1111111111111111") || head.contains("2222222222222222");
    let [requests, downloads] = [requests, downloads].map(|heads| Vec::from_iter(heads.try_iter().filter(is_ours)));
    let ([request], [download]) = (&requests[..], &downloads[..]) else { panic!("{requests:?} {downloads:?}") };
    assert!(request.starts_with("GET /prefix/buildid/1111111111111111/debuginfo "), "{request}");
    assert!(request.contains("Basic bWU6c2VjcmV0") && !download.contains("Basic"), "{request} {download}");

    let without_servers = profiler("symbolicate p.json").env("DEBUGINFOD_CACHE_PATH", "cache").run();
    without_servers.assert_code(1);
}

fn a_failing_server_gets_one_note_and_the_next_is_asked() {
    build_stripped("one", "1111111111111111");
    build_stripped("two", "2222222222222222");
    record_through(&["one", "two"]);
    let (wrong, _) = serve(|_| debug_file("/1111111111111111/debuginfo"));
    let (silent, requests) = serve(|_| None);
    let (good, _) = serve(debug_file);
    let url = |port| format!("http://me:secret@127.0.0.1:{port}");

    let ending = asking(&url(silent), "recover p.rec -o bare.json").env("DEBUGINFOD_TIMEOUT", "1").run();
    assert_eq!(ending.assert_success().stderr.matches("has not answered").count(), 1, "{ending}");
    assert!(requests.recv().is_ok() && requests.try_recv().is_err() && !ending.stderr.contains("secret"));
    assert_eq!(private_functions("bare.json"), private_functions("p.json"));

    let ending = asking(&url(good), "recover p.rec -o bare.json").env("DEBUGINFOD_MAXSIZE", "100").run();
    assert_eq!(ending.assert_success().stderr.matches("over 100 bytes").count(), 1, "{ending}");

    let ending = asking(&format!("me:secret {} {}", url(wrong), url(good)), "recover p.rec -o named.json").run();
    assert_eq!(ending.assert_success().stderr.matches("not its debug file").count(), 1, "{ending}");
    assert!(ending.stderr.contains("is not asked") && !ending.stderr.contains("secret"), "{ending}");
    assert_eq!(private_functions("named.json"), (vec!["one".to_owned(), "two".to_owned()], 0));
}
