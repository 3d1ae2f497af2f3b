//! What must hold of the parsers that read a jail's bytes, for any input. `fuzz/` drives these, and
//! so does a seeded test.

use std::net::Ipv4Addr;

use crate::gateway::inspect::{Inspector, for_proxy};
use crate::gateway::resolver::{NameStatus, reply};
use crate::policy::Host;

/// The names that a stream is cleared for, the bytes cleared, and whether it is cut off, if it
/// arrives `step` bytes at a time.
fn follow(mut inspector: Inspector, stream: &[u8], step: usize) -> (Vec<Host>, usize, bool) {
    let (mut names, mut cleared, mut arrived) = (Vec::new(), 0, 0);
    while cleared < stream.len() {
        arrived = stream.len().min(arrived.max(cleared).saturating_add(step));
        match inspector.next(&stream[cleared..arrived]) {
            Ok(Some(found)) => {
                assert!(
                    found.length > 0
                        && found.head.is_none_or(|head| !found.names.is_empty() && head <= arrived - cleared)
                );
                let _ = found.head.map(|head| for_proxy(&stream[cleared..][..head], &found.names[0], ""));
                names.extend(found.names);
                cleared = cleared.saturating_add(found.length as usize);
            }
            Ok(None) if arrived == stream.len() => break,
            Ok(None) => {}
            Err(_) => return (names, cleared, true),
        }
    }
    (names, cleared, false)
}

/// No byte is cleared without a name, and how a stream is cut into packets changes nothing.
pub fn inspect(stream: &[u8]) {
    for inspector in [Inspector::Request { first: true }, Inspector::ClientHello] {
        let (names, cleared, _) = follow(inspector, stream, usize::MAX);
        assert!(cleared == 0 || !names.is_empty());
        let (names_in_parts, cleared_in_parts, is_cut) = follow(inspector, stream, 7);
        assert!(
            names.starts_with(&names_in_parts) && (is_cut || cleared == cleared_in_parts)
                || inspector == Inspector::ClientHello
        );
    }
}

/// Only a plain name is ever decided on, and the reply is to the query.
pub fn resolver(query: &[u8]) {
    let answer = reply(query, |host, _| {
        assert!(
            matches!(&host, Host::Name(name) if name.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || b"-_.".contains(&c)))
        );
        NameStatus::At(Ipv4Addr::new(198, 18, 0, 2))
    });
    assert!(answer.is_none_or(|answer| answer[..2] == query[..2] && answer.len() <= 512));
}

/// It ends, and finds no more settings than there are bytes.
pub fn gitconfig(bytes: &[u8]) {
    assert!(crate::rules::git::syntax::parse(bytes).entries.len() <= bytes.len());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const HTTP: Inspector = Inspector::Request { first: true };
    const SAMPLES: [&[u8]; 3] = [
        b"POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n1;x\r\ny\r\n0\r\nA: b\r\n\r\nPUT http://b.test/ HTTP/1.1\r\nHost: c.test:80\r\nContent-Length: 1\r\n\r\nz",
        b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x01a\x04test\0\0\x01\0\x01",
        b"[a \"b\\\"\"]\n c = \"d\\\n\" # e\n",
    ];

    #[test]
    fn every_request_of_a_connection_is_found() {
        let names = ["a.test", "c.test", "b.test"].map(|name| Host::Name(name.into())).to_vec();
        assert_eq!(follow(HTTP, SAMPLES[0], 1), (names, SAMPLES[0].len(), false));
    }

    #[test]
    fn what_two_servers_could_read_differently_is_cut_off() {
        for rest in [
            "Host: b.test\r\n\r\n",
            "X: y\nHost: b.test\r\n\r\n",
            " folded\r\n\r\n",
            "Content-Length: 1\r\nContent-Length: 1\r\n\r\n",
            "Content-Length: +1\r\n\r\n",
            "Content-Length: 18446744073709551615\r\n\r\n",
            "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
            "Transfer-Encoding: gzip, chunked\r\n\r\n",
            "Transfer-Encoding: chunked\r\n\r\n1;\n\r\n",
            "Transfer-Encoding: chunked\r\n\r\n1\r\nxyz",
            "Transfer-Encoding: chunked\r\n\r\n0\r\nHost: b.test\r\n\r\n",
        ] {
            assert!(follow(HTTP, format!("POST / HTTP/1.1\r\nHost: a.test\r\n{rest}").as_bytes(), 1000).2, "{rest:?}");
        }
    }

    proptest! {
        #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]
        #[test]
        fn changed_samples_break_nothing(sample in 0..3usize, changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..4)) {
            let mut bytes = SAMPLES[sample].to_vec();
            for (at, byte) in changes {
                *at.get_mut(&mut bytes) = byte;
            }
            inspect(&bytes);
            resolver(&bytes);
            gitconfig(&bytes);
        }
    }
}
