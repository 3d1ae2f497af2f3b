//! Which addresses lie on the LAN or on the host, in any of IPv6's ways to wrap an IPv4 one.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// What kind of place an address is. The later, the more guarded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AddressClass {
    Public,
    /// One of the host's own, or on its IPv6 link.
    Own,
    Private,
    CarrierNat,
    Loopback,
    Reserved,
    // No entry opens the rest.
    Multicast,
    Unspecified,
    /// Where clouds serve a machine's credentials.
    LinkLocal,
}

impl AddressClass {
    /// `own` holds the addresses of the host's interfaces.
    pub fn of(address: IpAddr, own: &[IpAddr]) -> Self {
        match address {
            IpAddr::V4(address) => of_v4(address, own),
            IpAddr::V6(address) => {
                let wrapped = unwrap(address).into_iter().flatten().map(|inner| of_v4(inner, own)).max();
                // These prefixes mean nothing but the address that they hold.
                let only_wraps = matches!(
                    address.segments(),
                    [0, 0, 0, 0, 0 | 0xffff, 0 | 0xffff, _, _] | [0x64, 0xff9b, 0, 0, 0, 0, _, _]
                );
                match wrapped {
                    Some(class) if only_wraps && !address.is_loopback() => class,
                    _ if address.is_loopback() => Self::Loopback,
                    _ => of_v6(address, own).max(wrapped.unwrap_or(Self::Public)),
                }
            }
        }
    }

    /// Whether an entry that gives the address and a port opens it.
    pub fn can_be_opened(self) -> bool {
        self < Self::Multicast
    }
}

fn of_v4(address: Ipv4Addr, own: &[IpAddr]) -> AddressClass {
    match address.octets() {
        [0, ..] => AddressClass::Unspecified,
        [127, ..] => AddressClass::Loopback,
        [169, 254, ..] => AddressClass::LinkLocal,
        [10, ..] | [172, 16..=31, ..] | [192, 168, ..] => AddressClass::Private,
        [100, 64..=127, ..] => AddressClass::CarrierNat,
        [224..=239, ..] | [255, 255, 255, 255] => AddressClass::Multicast,
        // The last is Azure's channel to the machine's agent.
        [192, 0, 0, _] | [240..=255, ..] | [168, 63, 129, 16] => AddressClass::Reserved,
        _ if own.contains(&address.into()) => AddressClass::Own,
        // Also the rest of 198.18.0.0/15, with which an enclosing jail and many tunnels answer for names.
        _ => AddressClass::Public,
    }
}

fn of_v6(address: Ipv6Addr, own: &[IpAddr]) -> AddressClass {
    // A LAN has public IPv6 addresses, and shares their first half with the host.
    let shares_link = |own: &IpAddr| matches!(own, IpAddr::V6(own) if own.segments()[..4] == address.segments()[..4]);
    match address.segments()[0] {
        0xfe80..=0xfebf => AddressClass::LinkLocal,
        0xfc00..=0xfdff | 0xfec0..=0xfeff => AddressClass::Private,
        0xff00.. => AddressClass::Multicast,
        0x2000..=0x3fff if own.iter().any(shares_link) => AddressClass::Own,
        0x2000..=0x3fff => AddressClass::Public,
        _ => AddressClass::Reserved,
    }
}

/// The IPv4 addresses that `address` may be delivered to.
fn unwrap(address: Ipv6Addr) -> [Option<Ipv4Addr>; 2] {
    let v4 = |high: u16, low: u16| Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)));
    let by_prefix = match address.segments() {
        // Mapped, compatible, translated, and NAT64.
        [0, 0, 0, 0, 0 | 0xffff, 0 | 0xffff, high, low] | [0x64, 0xff9b, .., high, low] => v4(high, low),
        // 6to4.
        [0x2002, high, low, ..] => v4(high, low),
        // Teredo: the server, and the client inverted.
        [0x2001, 0, server_high, server_low, _, _, high, low] => return [v4(server_high, server_low), v4(!high, !low)],
        _ => None,
    };
    // ISATAP works under any prefix.
    let by_suffix = if let [.., 0 | 0x200, 0x5efe, high, low] = address.segments() { v4(high, low) } else { None };
    [by_prefix, by_suffix]
}

impl Display for AddressClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Public => "public",
            Self::Own => "the host's own or its neighbour's",
            Self::Private => "private",
            Self::CarrierNat => "behind a carrier's NAT",
            Self::Loopback => "on the loopback",
            Self::Reserved => "reserved",
            Self::Multicast => "for multicast",
            Self::Unspecified => "unspecified",
            Self::LinkLocal => "link-local",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::AddressClass::*;
    use super::*;

    fn class(address: &str) -> AddressClass {
        let own = ["203.0.113.7", "198.18.0.1", "2001:db8:1:2::7"].map(|own| own.parse().unwrap());
        AddressClass::of(address.parse().unwrap(), &own)
    }

    #[test]
    fn an_ipv4_address_has_its_class_in_every_wrapping() {
        for (addresses, expected) in [
            ("203.0.113.8 172.32.0.1 172.15.255.255 100.128.0.0 198.18.0.2 198.19.255.254", Public),
            ("203.0.113.7 198.18.0.1", Own),
            ("10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1", Private),
            ("100.64.0.0 100.127.255.255", CarrierNat),
            ("127.0.0.1 127.255.0.3", Loopback),
            ("240.0.0.1 192.0.0.170", Reserved),
            ("224.0.0.251 255.255.255.255", Multicast),
            ("0.0.0.0 0.1.2.3", Unspecified),
            ("169.254.0.1 169.254.255.255", LinkLocal),
        ] {
            for address in addresses.split(' ') {
                let bits = address.parse::<Ipv4Addr>().unwrap().to_bits();
                let hex = |bits: u32| format!("{:x}:{:x}", bits >> 16, bits & 0xffff);
                let prefixes =
                    ["", "::ffff:", "::", "::ffff:0:", "64:ff9b::", "2001:db8::5efe:", "2001:db8::200:5efe:"];
                let tunnels = [
                    format!("2002:{}::1", hex(bits)),
                    format!("2001:0:cb00:7108::{}", hex(!bits)),
                    format!("2001:0:{}::34ff:8ef7", hex(bits)),
                ];
                for wrapped in prefixes.map(|prefix| format!("{prefix}{address}")).iter().chain(&tunnels) {
                    assert_eq!(class(wrapped), expected, "{wrapped}");
                }
            }
        }
    }

    #[test]
    fn ipv6_addresses_have_their_classes() {
        for (address, expected) in [
            ("2001:db8:1:3::7", Public),
            ("2001:db8:1:2::7", Own),
            ("2001:db8:1:2::99", Own),
            ("fd00::1", Private),
            ("fec0::1", Private),
            ("::1", Loopback),
            ("64:ff9b:1::808:808", Reserved),
            ("ff02::1", Multicast),
            ("::", Unspecified),
            ("fe80::1", LinkLocal),
        ] {
            assert_eq!(class(address), expected, "{address}");
        }
    }
}
