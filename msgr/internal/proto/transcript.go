package proto

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// maxTranscript bounds what a peer can make us hold before it has authenticated.
const maxTranscript = 160 << 10

// A transcript is the bytes each way up to the end of authentication. Each end signs what it
// has received, so that the other can tell that nobody changed it: an offer of modes, for one.
type transcript struct {
	sent, received []byte
	closed         bool
}

// addSent adds what follows the first bytes of a list.
func (t *transcript) addSent(out *chunkpool.List, from int) {
	if !t.closed {
		all := make([]byte, out.Len())
		out.Peek(all)
		t.sent = append(t.sent, all[from:]...)
	}
}

func (t *transcript) addReceived(b []byte) error {
	if t.closed {
		return nil
	}
	if t.received = append(t.received, b...); len(t.received) > maxTranscript {
		return wire.Malformed("the peer sent more than %d bytes before authenticating", maxTranscript)
	}
	return nil
}
