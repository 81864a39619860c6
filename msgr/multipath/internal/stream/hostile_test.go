package stream

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

const hostileWindow = 64 * kib

// hostileWorld returns a world whose server hears only what the test injects.
func hostileWorld(tb testing.TB) *world {
	w := newWorld(tb, setup{paths: []shape{lan, lan}, window: hostileWindow, poolSize: 4 * mib, ragged: true})
	w.hostile = true
	w.run(ms)
	for _, r := range w.routes {
		r.freeze(true, true)
	}
	w.client.written = forEver
	return w
}

// inject gives the server a frame, with at most n bytes of its payload.
func (w *world) inject(slot int, h frame.Header, n int) {
	var raw [frame.HeaderSize]byte
	h.Put(&raw)
	payload := content(int(h.Value%period), min(n, int(h.Length)))
	w.routes[slot].ends[1].receive(append(raw[:], payload...))
}

func TestBadFramesCloseOnlyTheirPath(t *testing.T) {
	for name, c := range map[string]struct {
		frames []frame.Header
		want   string
	}{
		"ack":           {[]frame.Header{{Kind: frame.Ack, Ack: 1}}, "never sent"},
		"path's ack":    {[]frame.Header{{Kind: frame.Ack, PathAck: 1}}, "never sent"},
		"window":        {[]frame.Header{{Kind: frame.Data, Value: hostileWindow, Length: 1}}, "overruns the window"},
		"wrapping":      {[]frame.Header{{Kind: frame.Data, Value: 1<<64 - 1, Length: 2}}, "overruns the window"},
		"after the end": {[]frame.Header{{Kind: frame.End, Value: 5}, {Kind: frame.Data, Value: 5, Length: 1}}, "overruns the stream's end"},
		"two ends":      {[]frame.Header{{Kind: frame.End, Value: 5}, {Kind: frame.End, Value: 6}}, "cannot end at 6"},
		"early end":     {[]frame.Header{{Kind: frame.Data, Length: 9}, {Kind: frame.End, Value: 8}}, "cannot end at 8"},
		"pong":          {[]frame.Header{{Kind: frame.Pong}}, "answers no ping"},
		"policy":        {[]frame.Header{{Kind: frame.Announce, Value: 3}}, "unknown policy"},
	} {
		t.Run(name, func(t *testing.T) {
			w := hostileWorld(t)
			for _, h := range c.frames {
				w.inject(0, h, mib)
			}
			w.inject(1, frame.Header{Kind: frame.Ack}, 0)
			w.run(10 * ms)
			assert.ErrorIs(t, w.server.lastCause, frame.ErrMalformed)
			assert.ErrorContains(t, w.server.lastCause, c.want)
			assert.Equal(t, 1, w.server.drops)
			require.NoError(t, w.finish())
		})
	}
}

func TestScatteredBytesAreBounded(t *testing.T) {
	w := hostileWorld(t)
	for offset := 1; offset < hostileWindow; offset += 2 {
		w.inject(0, frame.Header{Kind: frame.Data, Value: uint64(offset), Length: 1}, 1)
	}
	w.run(10 * ms)
	assert.Len(t, w.server.stream.reorder.runs, maxRuns)
	assert.Less(t, w.server.pool.Stats().InUseBytes, 2*hostileWindow)
	require.NoError(t, w.finish())
}

// FuzzFrames feeds a stream frames that pass the header's check but follow no
// rule. It must not panic, leak, outgrow its bounds, or give the reader a byte
// in the wrong place.
func FuzzFrames(f *testing.F) {
	f.Add([]byte("\x00\x01\x10\x00\x20\x00\xff\x00" + "\x01\x01\x00\x00\x10\x00\xff\x01"))
	f.Add([]byte("\x00\x01\x00\x00\x00\x80\x20\x01" + "\x01\x01\x00\x40\x00\x80\xff\x05" + "\x01\x07\x00\xc0\x00\x00\x00\x02"))
	f.Fuzz(func(t *testing.T, script []byte) {
		w := hostileWorld(t)
		w.server.send(10 * kib)
		var torn [2]bool
		for ; len(script) >= 8; script = script[8:] {
			slot, extra := int(script[0]&1), script[7]
			h := frame.Header{
				Kind: frame.Kind(script[1] % 9), Flags: frame.Flags(script[0] >> 1 & 3),
				Value: uint64(binary.LittleEndian.Uint16(script[2:])), Window: uint32(extra) * kib,
			}
			n := binary.LittleEndian.Uint16(script[4:])
			if h.Kind == frame.Data {
				h.Length = uint32(n)
			} else {
				h.Ack, h.PathAck = uint64(n), uint32(script[6])
			}
			// A path that stops inside a payload says nothing more.
			if sent := (int(script[6]) + 1) * 256; !torn[slot] {
				w.inject(slot, h, sent)
				torn[slot] = sent < int(h.Length)
			}
			if extra&0x80 != 0 {
				w.server.pause(10 * ms)
			}
			w.run(time.Duration(extra&7) * time.Duration(extra&0x18) * ms)
		}
		w.run(20 * ms)
		require.NoError(t, w.finish())
	})
}
