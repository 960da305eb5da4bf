//! Downloads, from a server on the loopback interface.

use crate::support::*;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Output;
use std::sync::mpsc::{Receiver, channel};

struct Server {
    address: String,
    requests: Receiver<String>,
}

impl Server {
    /// Serves what `content` gives for each file name.
    fn start(content: impl Fn(&str) -> Option<Vec<u8>> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, (sender, requests)) = (format!("http://{}", listener.local_addr().unwrap()), channel());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let name = &head[0].split(' ').nth(1).unwrap()[1..];
                sender.send(name.to_owned()).unwrap();
                let (status, body) = content(name).map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
                write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len())
                    .unwrap();
                stream.write_all(&body).unwrap();
            }
        });
        Self { address, requests }
    }

    fn inspect(&self, name: &str, cache: &Scratch) -> Output {
        let mut command = sunstar();
        command.env("SUNSTAR_MIRROR", &self.address).env("SUNSTAR_CACHE", cache.path()).current_dir(cache.path());
        command.args(["inspect", "--json", "--data", name]).output().unwrap()
    }
}

#[test]
fn a_failed_download_says_where_to_put_the_files() {
    let cache = Scratch::new();
    let help = format!("put the files ind.citeseer.{{x,y,allx,...in {}", cache.path().join("planetoid").display());
    failed(
        &Server::start(|_| None).inspect("CiteSeer", &cache),
        1,
        &format!("ind.citeseer.x is missing...404...{help}"),
    );
}

#[test]
fn a_part_with_the_wrong_checksum_is_not_kept() {
    let (server, cache) = (Server::start(|_| Some(b"something else".to_vec())), Scratch::new());
    failed(&server.inspect("cora", &cache), 1, "what came has the wrong checksum");
    assert_eq!(cache.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_local_file_of_the_same_name_comes_first() {
    let (server, cache) = (Server::start(|_| None), Scratch::new());
    cache.write("cora", "0 1\n");
    assert_eq!(json(&server.inspect("cora", &cache))["edges"], 1);
}

#[test]
#[ignore = "needs the public data sets in SUNSTAR_TEST_DATA"]
fn real_parts_are_fetched_once_and_again_when_damaged() {
    let server = Server::start(|name| std::fs::read(real("planetoid").join(name)).ok().or(Some(b"other".to_vec())));
    let cache = Scratch::new();
    for (name, vertices, requests) in [("cora", 2708, 8), ("cora", 2708, 0), ("citeseer", 3327, 8)] {
        assert_eq!(json(&server.inspect(name, &cache))["vertices"], vertices);
        assert_eq!(server.requests.try_iter().count(), requests);
    }
    cache.write("planetoid/ind.cora.ty", "damaged");
    assert_eq!(json(&server.inspect("cora", &cache))["edges"], 10556);
    assert_eq!(server.requests.try_iter().collect::<Vec<_>>(), ["ind.cora.ty"]);
    failed(&server.inspect("pubmed", &cache), 1, "ind.pubmed.allx...wrong checksum");
}
