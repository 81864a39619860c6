package stream

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// Every stream repeats pattern, whose period is a prime.
const (
	period   = 1_000_003
	maxPiece = 4 * mib
)

var pattern = func() []byte {
	once := make([]byte, period)
	_, _ = rand.NewChaCha8([32]byte{}).Read(once)
	return bytes.Repeat(once, maxPiece/period+2)
}()

func content(offset, n int) []byte { return pattern[offset%period:][:n] }

// An app writes and reads as sparingly as the seam allows, and checks each byte.
type app struct {
	toWrite  int // the stream's length so far
	written  int // handed to unsent
	unsent   chunkpool.List
	lent     int
	piece    int  // the size of each write, and of each bulk read; zero for any
	ahead    int  // if set, bounds the bytes written that the peer has not finished with
	thenEnds bool // CloseWrite follows the last byte
	writeErr error

	got      int
	lastGot  time.Duration
	maxPause time.Duration
	paused   bool
	readErr  error

	posted chunkpool.Buf
	filled int
	used   [][]byte // bulk buffers that were wiped after reading, and must stay so
}

// send adds n bytes to the stream.
func (h *host) send(n int) {
	h.toWrite += n
	h.write()
}

func (h *host) nextSize(limit int) int {
	if h.piece > 0 {
		return min(h.piece, limit)
	}
	return h.world.size(min(limit, maxPiece))
}

func (h *host) write() {
	for h.writeErr == nil {
		if h.unsent.Len() == 0 && !h.produce() {
			return
		}
		if err := h.stream.Write(&h.unsent); errors.Is(err, msgr.ErrWouldBlock) {
			return
		} else if err != nil {
			h.writeErr = err
		}
	}
}

func (h *host) produce() bool {
	if h.written == h.toWrite {
		if h.thenEnds {
			h.writeErr = h.stream.CloseWrite()
		}
		return false
	}
	n := h.nextSize(h.toWrite - h.written)
	if h.ahead > 0 && h.written+n-(h.peer.got-h.peer.filled) > h.ahead {
		return false
	}
	h.unsent.Append(h.lend(content(h.written, n)))
	h.written += n
	return true
}

// read makes one call, which is all that a Readable calls for.
func (h *host) read() {
	if h.paused || h.readErr != nil {
		return
	}
	var err error
	switch way := h.world.rand.IntN(3); {
	case h.posted.Len() > 0 || h.piece > 0 || way == 0 && h.world.ragged:
		err = h.readBulk()
	case way == 1:
		p := make([]byte, h.world.size(mib))
		var n int
		n, err = h.stream.Read(p)
		h.check(p[:n])
	default:
		var loan chunkpool.List
		err = h.stream.ReadInto(&loan)
		for _, piece := range loan.Pieces() {
			h.check(piece.Bytes())
		}
		loan.Reset()
	}
	if !errors.Is(err, msgr.ErrWouldBlock) {
		h.readErr = err
	}
	if errors.Is(err, io.EOF) && h.got != h.peer.toWrite && !h.world.hostile {
		h.world.failf("%s saw the end after %d bytes of %d", h.name, h.got, h.peer.toWrite)
	}
}

// readBulk wipes bytes once they are its own, as decrypting in place would.
func (h *host) readBulk() error {
	if h.posted.Len() == 0 {
		size := h.piece
		if size == 0 {
			size = h.world.size(mib)
		}
		h.posted = h.lend(make([]byte, size))
	}
	filled, err := h.stream.ReadBulk(h.posted)
	if filled < h.filled || (err == nil) != (filled == h.posted.Len()) {
		h.world.failf("%s: ReadBulk gave %d of %d, after %d: %v", h.name, filled, h.posted.Len(), h.filled, err)
		return err
	}
	fresh := h.posted.Bytes()[h.filled:filled]
	h.check(fresh)
	clear(fresh)
	if h.filled = filled; !errors.Is(err, msgr.ErrWouldBlock) {
		h.retire()
		if h.peer.ahead > 0 {
			h.world.after(0, h.peer.write)
		}
	}
	return err
}

func (h *host) retire() {
	if h.world.ragged {
		h.used = append(h.used, h.posted.Bytes()[:h.filled])
	}
	h.posted.Release()
	h.posted, h.filled = chunkpool.Buf{}, 0
}

func (h *host) check(p []byte) {
	if len(p) == 0 {
		return
	}
	if h.got+len(p) > h.peer.written || !bytes.Equal(p, content(h.got, len(p))) {
		h.world.failf("%s read wrong bytes in [%d, %d)", h.name, h.got, h.got+len(p))
	}
	h.got += len(p)
	h.maxPause, h.lastGot = max(h.maxPause, h.world.now-h.lastGot), h.world.now
}

func (h *host) checkFilled() error {
	h.retire()
	for _, b := range h.used {
		if bytes.Count(b, []byte{0}) != len(b) {
			return fmt.Errorf("%s: a link wrote to bytes that the reader already had", h.name)
		}
	}
	return nil
}

func (h *host) pause(d time.Duration) {
	h.paused = true
	h.world.after(d, func() {
		h.paused = false
		h.read()
	})
}

func (h *host) hasAll() bool { return h.got == h.peer.toWrite }
