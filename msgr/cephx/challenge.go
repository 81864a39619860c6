package cephx

import (
	"crypto/hkdf"
	"crypto/sha256"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	// The first byte of a client's first payload picks the exchange.
	exchangeTicket = 1
	exchangeKey    = 10

	requestSessionKey = 0x100

	secretSize      = 64 // as Ceph makes it
	leastSecretSize = 40 // an AES key and two nonces
)

// challenges are the two random numbers of an exchange by key.
type challenges struct{ server, client uint64 }

// proof shows that the client holds key. Ceph folds a digest of the challenges into
// one word, leaving out any bytes after the last whole one.
func (c challenges) proof(key Key) uint64 {
	var proof uint64
	for b := suites[key.kind].digest(key.bytes(), writer{}.u64(c.server).u64(c.client)); len(b) >= 8; b = b[8:] {
		proof ^= le.Uint64(b)
	}
	return proof
}

// The rest is our addition to the exchange, used between two asyncmsgr messengers.
//
// The server states its name with its challenge. The client answers with a mark of each key
// that it has for that name. If one is the server's own, that key goes into bind, and so
// the server has proved its name: merely to hold the client's key is not enough to relay it.

// marks are those of a key and a pending key.
type marks [2]uint64

// marks are random where there is no key, so that they do not tell what a keyring holds.
func (c challenges) marks(keys []Key) marks {
	m := marks{randomNonce(), randomNonce()}
	for i, key := range keys {
		m[i] = c.mark(key)
	}
	return m
}

func (c challenges) mark(key Key) uint64 {
	context := writer("asyncmsgr cephx mark").u64(c.server).u64(c.client)
	return le.Uint64(must(hkdf.Key(sha256.New, key.bytes(), nil, string(context), 8)))
}

// bind derives the socket's keys. The server's key is zero unless both ends have it.
//
// Nothing in a monitor's answer depends on the client's challenge, so a recording
// of one would give a client the same frame key and nonces twice. Here the keys
// derive from both challenges and both names, and the server sends a confirmation
// that it derived the same.
func (c challenges) bind(session, serverKey Key, client, server entityName) (confirmation []byte, keys msgr.AuthResult) {
	const size = sha256.Size
	context := writer("asyncmsgr cephx 2").u64(c.server).u64(c.client).name(client).name(server)
	derived := must(hkdf.Key(sha256.New, writer{}.blob(session.bytes()).blob(serverKey.bytes()), nil, string(context), 2*size+secretSize))
	return derived[:size], msgr.AuthResult{SessionKey: derived[size : 2*size], Secret: derived[2*size:]}
}
