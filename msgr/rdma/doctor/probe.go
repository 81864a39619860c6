package doctor

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/asyncmsgr/asyncmsgr/internal/bytesize"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	largestProbe = 4 << 20
	// probeOffsets is how many places in the pattern a probe's data can start at.
	probeOffsets = 1 << 16
)

// pattern is noise that both hosts can make. Each probe carries another part of
// it, so stale or misplaced bytes do not pass for the right ones.
var pattern = sync.OnceValue(func() []byte {
	noise := make([]byte, largestProbe+probeOffsets)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	return noise
})

// A probe is a call whose data the listener checks, and whose reply's data the
// dialler checks. It travels in the call's front.
type probe struct {
	SendOffset, ReceiveOffset uint16
	SendSize, ReceiveSize     uint32
}

func (p probe) request() []byte { return pattern()[p.SendOffset:][:p.SendSize] }
func (p probe) reply() []byte   { return pattern()[p.ReceiveOffset:][:p.ReceiveSize] }

var errDamaged = errors.New("a message arrived with other bytes than were sent")

// exchange sends the probe, and checks its reply.
func (p probe) exchange(ctx context.Context, conn *msgr.Conn) error {
	front, err := binary.Append(nil, binary.LittleEndian, p)
	if err != nil {
		return err
	}
	reply, err := conn.Call(ctx, &msgr.Message{Front: front, Data: p.request()})
	if remote, ok := errors.AsType[*msgr.RemoteError](err); ok && remote.Text == errDamaged.Error() {
		return errDamaged
	}
	if err != nil {
		return err
	}
	defer reply.Release()
	if !bytes.Equal(reply.Data, p.reply()) {
		return errDamaged
	}
	return nil
}

// respond checks a probe, and replies to it.
func respond(ctx context.Context, m *msgr.Message) error {
	var p probe
	if _, err := binary.Decode(m.Front, binary.LittleEndian, &p); err != nil {
		return fmt.Errorf("the message is not a probe: %w", err)
	}
	if max(p.SendSize, p.ReceiveSize) > largestProbe {
		return fmt.Errorf("a probe has at most %s", bytesize.About(largestProbe))
	}
	if !bytes.Equal(m.Data, p.request()) {
		return errDamaged
	}
	return m.Reply(ctx, &msgr.Message{Data: p.reply()})
}
