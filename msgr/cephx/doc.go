// Package cephx is Ceph's shared-key authentication, as a [msgr.Auth].
//
// An [Auth] picks one of three exchanges by what the peer is:
//
//   - To a Ceph monitor it proves that it holds its key, and receives a global
//     id and a ticket for each other kind of daemon.
//   - To any other Ceph daemon it shows such a ticket. [Auth.KeepTickets] fetches
//     them and renews them before they expire.
//   - Between two asyncmsgr messengers there is no monitor. The server holds its
//     clients' keys and plays the monitor's part, as it also does for Ceph's own
//     clients. It then proves that its answer is fresh.
//
// # What is verified
//
// A server verifies its client's name. A client verifies that its server holds
// the client's key. It verifies the server's name only if both have the key of that
// name too, and otherwise the server's identity is empty. So whoever can read a
// keyring can act as anyone in it, and can decrypt their recorded traffic.
// Package mtls has neither weakness, and is the better choice where no Ceph
// cluster is involved.
//
// # Keys
//
// A key is of type [KeyAES256K] or [KeyAES], and a keyring may mix them. Use the
// former wherever both ends have it.
//
// Keys are looked up for each handshake. With a [KeyringFile], replacing the file
// rotates them, and open sockets follow at their next renewal. A [Key] prints as
// "[redacted]", and no error quotes one.
package cephx
