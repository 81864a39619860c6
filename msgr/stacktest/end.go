package stacktest

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"sync/atomic"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A readWay is one of the ways to read.
type readWay int

const (
	byCopy readWay = iota
	byLoan
	byBulk
	anyWay // another at random for each read
)

// An end drives one socket for a case, and is its handler.
type end struct {
	f       *fixture
	host    *host
	loop    *eventloop.Loop
	outcome chan error
	// called is set once the handler has heard Readable.
	called atomic.Bool

	// The rest belongs to the loop.
	socket      msgr.ConnectedSocket
	rand        *rand.Rand
	established bool // Connected has come, or the socket was accepted
	handled     bool // the handler may be called
	inSocket    bool // one of the socket's methods is running

	reading, writing job
	way              readWay
	want             int // how long got must be for the read to end
	maxRead          int // zero for sizes at random
	got              []byte
	posted           chunkpool.Buf
	filled           int
	hoard            *chunkpool.List // if set, keeps what the socket lends
	unsent           chunkpool.List
	onReadable       func() // if set, runs instead of the read
}

func (f *fixture) newEnd(h *host, loop *eventloop.Loop) *end {
	f.mu.Lock()
	defer f.mu.Unlock()
	e := &end{f: f, host: h, loop: loop, outcome: make(chan error, 1)}
	f.ends = append(f.ends, e)
	return e
}

// do runs fn on the socket's loop.
func (e *end) do(fn func()) { assert.NoError(e.f.t, e.loop.Do(fn)) }

// call is do for an fn that calls the socket.
func (e *end) call(fn func()) { e.do(func() { e.enter(fn) }) }

func (e *end) enter(fn func()) {
	e.inSocket = true
	fn()
	e.inSocket = false
}

func (e *end) checkCallback(name string, established bool) bool {
	t := e.f.t
	return assert.False(t, e.inSocket, "%s was called from within a call to the socket", name) &&
		assert.True(t, e.handled, "%s was called after Close, Abort or MoveTo", name) &&
		assert.Equal(t, established, e.established, "%s: Connected must come first, once, and only for a Dial", name)
}

func (e *end) Connected(err error) {
	if e.checkCallback("Connected", false) {
		e.established = true
		e.outcome <- err
	}
}

func (e *end) Readable() {
	e.called.Store(true)
	switch {
	case !e.checkCallback("Readable", true):
	case e.onReadable != nil:
		e.enter(e.onReadable)
	case e.reading != nil:
		e.enter(e.readOnce)
	}
}

func (e *end) Writable() {
	if e.checkCallback("Writable", true) && e.writing != nil {
		e.enter(e.writeOnce)
	}
}

func (e *end) setHandler() {
	e.call(func() {
		e.handled = true
		e.socket.SetHandler(e)
	})
}

func (e *end) info() (info msgr.SocketInfo) {
	e.call(func() { info = e.socket.Info() })
	return info
}

func (e *end) closeWrite() {
	e.call(func() { assert.NoError(e.f.t, e.socket.CloseWrite()) })
}

func (e *end) close() { e.call(func() { e.finish(e.socket.Close) }) }
func (e *end) abort() { e.call(func() { e.finish(e.socket.Abort) }) }

func (e *end) finish(closeSocket func()) {
	closeSocket()
	e.handled = false
	e.unsent.Reset()
	e.posted.Release()
	e.posted = chunkpool.Buf{}
}

// move takes the socket to the host's other loop, jobs and all.
func (e *end) move() {
	loops := e.host.Loops.Loops()
	to := loops[0]
	if to == e.loop {
		to = loops[1]
	}
	arrived := make(chan struct{})
	e.do(func() {
		e.handled = false
		e.socket.MoveTo(to, func() {
			assert.Same(e.f.t, to, e.socket.Loop())
			e.handled = true
			e.enter(func() {
				e.socket.SetHandler(e)
				if e.writing != nil {
					e.writeOnce()
				}
			})
			close(arrived)
		})
	})
	testenv.Receive(e.f.t, arrived)
	e.loop = to
}

// read reads until n bytes are waiting for expect, or until an error.
func (e *end) read(n int, way readWay) job {
	done, seed := make(job, 1), e.f.rand.Uint64()
	e.call(func() {
		e.reading, e.want, e.way, e.rand = done, n, way, rand.New(rand.NewPCG(seed, 0))
		e.readOnce()
	})
	return done
}

// readToEnd reads until an error, which it returns.
func (e *end) readToEnd(way readWay) error {
	return testenv.Receive(e.f.t, e.read(len(e.take())+1<<30, way))
}

func (e *end) readOnce() {
	var err error
	if len(e.got) < e.want {
		err = e.readSome()
	}
	if len(e.got) >= e.want || err != nil && !e.wouldBlock(err) {
		e.reading <- err
		e.reading = nil
	}
}

func (e *end) wouldBlock(err error) bool {
	return errors.Is(err, msgr.ErrWouldBlock) && assert.Same(e.f.t, msgr.ErrWouldBlock, err, "ErrWouldBlock must not be wrapped")
}

func (e *end) readSome() error {
	way, size := e.way, e.maxRead
	if way == anyWay {
		way = readWay(e.rand.IntN(int(anyWay)))
	}
	if size == 0 {
		size = someSize(e.rand)
	}
	size = min(size, e.want-len(e.got))
	switch {
	case way == byBulk || e.posted.Len() > 0:
		return e.readBulk(size)
	case way == byLoan:
		return e.readLoan()
	}
	p := make([]byte, size)
	n, err := e.socket.Read(p)
	assert.Equal(e.f.t, err == nil, n > 0, "Read must give bytes or an error: %d, %v", n, err)
	e.got = append(e.got, p[:n]...)
	return err
}

func (e *end) readLoan() error {
	var loan chunkpool.List
	err := e.socket.ReadInto(&loan)
	assert.Equal(e.f.t, err == nil, loan.Len() > 0, "ReadInto must give bytes or an error: %d, %v", loan.Len(), err)
	for _, piece := range loan.Pieces() {
		e.got = append(e.got, piece.Bytes()...)
	}
	loan.MoveTo(e.hoard, loan.Len())
	return err
}

func (e *end) readBulk(size int) (err error) {
	if e.posted.Len() == 0 {
		if e.posted, err = e.host.Pool.Get(size); err != nil {
			return err
		}
		e.filled = 0
	}
	filled, err := e.socket.ReadBulk(e.posted)
	assert.GreaterOrEqual(e.f.t, filled, e.filled, "the filled prefix shrank")
	assert.Equal(e.f.t, err == nil, filled == e.posted.Len(), "ReadBulk must succeed exactly when the buffer is full: %v", err)
	if e.filled = filled; !errors.Is(err, msgr.ErrWouldBlock) {
		e.got = append(e.got, e.posted.Bytes()[:filled]...)
		e.posted.Release()
		e.posted = chunkpool.Buf{}
	}
	return err
}

// take returns what has been read and not yet expected.
func (e *end) take() (got []byte) {
	e.do(func() { got = e.got })
	return got
}

// expect checks and drops the next bytes that were read.
func (e *end) expect(want []byte) {
	e.f.t.Helper()
	got := e.take()
	require.GreaterOrEqual(e.f.t, len(got), len(want), "bytes read")
	if !bytes.HasPrefix(got, want) {
		at := 0
		for got[at] == want[at] {
			at++
		}
		require.FailNow(e.f.t, "the stream is wrong", "from byte %d of %d", at, len(want))
	}
	e.do(func() { e.got = e.got[len(want):] })
}

// write takes over the pieces, and writes until they are taken or an error.
func (e *end) write(pieces ...chunkpool.Buf) job {
	done := make(job, 1)
	e.call(func() {
		for _, piece := range pieces {
			e.unsent.Append(piece)
		}
		e.writing = done
		e.writeOnce()
	})
	return done
}

func (e *end) writeOnce() {
	err := e.socket.Write(&e.unsent)
	if e.wouldBlock(err) {
		assert.Positive(e.f.t, e.unsent.Len(), "Write took everything, and would block")
		return
	}
	assert.False(e.f.t, err == nil && e.unsent.Len() > 0, "Write left bytes behind, and gave no error")
	e.writing <- err
	e.writing = nil
}

func (e *end) unsentBytes() (n int) {
	e.do(func() { n = e.unsent.Len() })
	return n
}

// whole returns a copy of data in one chunk.
func (e *end) whole(data []byte) chunkpool.Buf {
	b, err := e.host.Pool.Get(len(data))
	require.NoError(e.f.t, err)
	copy(b.Bytes(), data)
	return b
}

// scattered returns data in pieces of every size and kind.
func (e *end) scattered(data []byte) (pieces []chunkpool.Buf) {
	for r := e.f.rand; len(data) > 0; {
		part := data[:min(someSize(r), len(data))]
		data = data[len(part):]
		piece := chunkpool.Lend(part, nil)
		if r.IntN(4) > 0 {
			piece = e.whole(part)
		}
		if r.IntN(3) == 0 {
			piece = piece.AsBulk()
		}
		pieces = append(pieces, piece)
	}
	return pieces
}
