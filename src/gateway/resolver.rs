//! The jail's DNS server. It asks nobody: an allowed name gets an address of ours, and the rest NXDOMAIN.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use crate::policy::Host;

pub(crate) const RESOLVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 53);
const SECONDS_TO_LIVE: u32 = 300;

/// What the policy says of a name.
pub(crate) enum NameStatus {
    At(Ipv4Addr),
    Refused,
    /// It is allowed, and we have run out of something.
    Failed,
    /// A person is being asked, so there is no reply yet.
    Undecided,
}

/// The reply to `query`, if it is one. `decide` gets the name, and whether the query is for what only a real server has.
pub(crate) fn reply(query: &[u8], decide: impl FnOnce(Host, bool) -> NameStatus) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
    let [question] = &query.questions[..] else { return None };
    // A label may hold any byte, a dot too.
    let labels = question
        .qname
        .as_bytes()
        .map(|label| str::from_utf8(label).ok().filter(|label| label.is_ascii() && !label.contains('.')));
    let name = labels.collect::<Option<Vec<&str>>>().and_then(|labels| Host::parse(&labels.join(".")));
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE | PacketFlag::AUTHORITATIVE_ANSWER);
    reply.questions.push(question.clone());
    // Looking up an address's name is no attempt to reach it.
    let is_reverse = |name: &str| name.ends_with(".in-addr.arpa") || name.ends_with(".ip6.arpa");
    let name = name.filter(|host| matches!(host, Host::Name(name) if !is_reverse(name)));
    let needs_records = matches!(question.qtype, QTYPE::TYPE(TYPE::SRV | TYPE::TXT | TYPE::MX | TYPE::NS));
    match name.map_or(NameStatus::Refused, |host| decide(host, needs_records)) {
        NameStatus::At(address) if question.qtype == QTYPE::TYPE(TYPE::A) => {
            reply.answers.push(ResourceRecord::new(
                question.qname.clone(),
                CLASS::IN,
                SECONDS_TO_LIVE,
                RData::A(address.into()),
            ));
        }
        NameStatus::At(_) => {}
        NameStatus::Refused => *reply.rcode_mut() = RCODE::NameError,
        NameStatus::Failed => *reply.rcode_mut() = RCODE::ServerFailure,
        NameStatus::Undecided => return None,
    }
    reply.build_bytes_vec_compressed().ok()
}
