package rdma

import (
	"bytes"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// Our private data starts with helloMark. In a rejection a reason follows, as text.
// In a request or an acceptance a hello does. Numbers are little-endian.
//
//	0  "amsg"
//	4  chunk size (4 bytes)
//	8  the READ depth, plus one (2 bytes)
//	10 the port's MTU (2 bytes)
//
// What comes after is ignored, and what is absent is zero. A peer that sends only
// the chunk size leaves the rest to rdma_cm, which knows only the dialler's MTU, and
// on irdma's iWARP reports a wrong depth.
const (
	helloMark  = "amsg"
	shortHello = 8
	helloSize  = 12
)

// A hello is what one end says of itself.
type hello struct {
	terms
	mtu  int // zero if it did not say
	ceph bool
}

func (h hello) encode() []byte {
	b := le.AppendUint32([]byte(helloMark), uint32(h.ChunkSize))
	return le.AppendUint16(le.AppendUint16(b, uint16(h.Reads+1)), uint16(h.mtu))
}

// parseHello reads a request or an acceptance. Ceph's has no private data.
func parseHello(offer verbs.CMOffer) (hello, error) {
	switch {
	case len(unpadded(offer.Private)) == 0:
		return hello{ceph: true}, nil
	case !bytes.HasPrefix(offer.Private, []byte(helloMark)) || len(offer.Private) < shortHello:
		return hello{}, fmt.Errorf("the peer is not a messenger: its private data is %q", unpadded(offer.Private))
	}
	var b [helloSize]byte
	copy(b[:], offer.Private)
	h := hello{terms: terms{ChunkSize: int(le.Uint32(b[4:])), Reads: offer.Reads}, mtu: int(le.Uint16(b[10:]))}
	if reads := int(le.Uint16(b[8:])); reads > 0 {
		h.Reads = reads - 1
	}
	if err := h.check(); err != nil || h.mtu == 0 {
		return h, err
	}
	return h, checkMTU(h.mtu)
}

// agree returns the path MTU and the READ depth for two ends. The MTU is zero, which
// leaves it to rdma_cm, unless both have stated theirs: one end must not lower it alone.
func agree(ours, theirs hello) (mtu, reads int) {
	return min(ours.mtu, theirs.mtu), min(ours.Reads, theirs.Reads)
}

func rejection(why error) []byte { return []byte(helloMark + plainText(why.Error())) }

func parseRejection(private []byte) (why string, ours bool) {
	text, ours := bytes.CutPrefix(unpadded(private), []byte(helloMark))
	return plainText(string(text)), ours
}

func unpadded(private []byte) []byte { return bytes.TrimRight(private, "\x00") }
