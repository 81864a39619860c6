package rdma

import (
	"bytes"
	"cmp"
	"fmt"
)

// Our private data starts with helloMark. In a rejection a reason follows, as text.
// In a request or an acceptance a hello does. Numbers are little-endian.
//
//	0  "amsg"
//	4  chunk size (4 bytes)
//	8  the READ depth (2 bytes)
//	10 the port's MTU (2 bytes)
//	12 the version
//
// The depth and the MTU are not left to rdma_cm, which knows only the dialler's MTU, and
// on irdma's iWARP reports a wrong depth.
const (
	helloMark = "amsg"
	helloSize = 13
)

// A hello is what one end says of itself.
type hello struct {
	terms
	mtu  int
	ceph bool // which says nothing else
}

func (h hello) encode() []byte {
	b := le.AppendUint32([]byte(helloMark), uint32(h.ChunkSize))
	b = le.AppendUint16(le.AppendUint16(b, uint16(h.Reads)), uint16(h.mtu))
	return append(b, byte(h.Version))
}

// parseHello reads the private data of a request or an acceptance. Ceph's have none.
func parseHello(private []byte) (hello, error) {
	switch {
	case len(unpadded(private)) == 0:
		return hello{ceph: true}, nil
	case !bytes.HasPrefix(private, []byte(helloMark)):
		return hello{}, fmt.Errorf("the peer is not a messenger: its private data is %q", unpadded(private))
	}
	var b [helloSize]byte
	copy(b[:], private)
	h := hello{terms: terms{ChunkSize: int(le.Uint32(b[4:])), Reads: int(le.Uint16(b[8:])), Version: int(b[12])}, mtu: int(le.Uint16(b[10:]))}
	return h, cmp.Or(h.check(), checkMTU(h.mtu))
}

// agree returns the path MTU and the READ depth for two ends. With Ceph the MTU is zero,
// which leaves it to rdma_cm.
func agree(ours, theirs hello) (mtu, reads int) {
	return min(ours.mtu, theirs.mtu), min(ours.Reads, theirs.Reads)
}

func rejection(why error) []byte { return []byte(helloMark + plainText(why.Error())) }

func parseRejection(private []byte) (why string, ours bool) {
	text, ours := bytes.CutPrefix(unpadded(private), []byte(helloMark))
	return plainText(string(text)), ours
}

func unpadded(private []byte) []byte { return bytes.TrimRight(private, "\x00") }
