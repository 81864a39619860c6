package stacktest

import (
	"bytes"
	"errors"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// eachBorrower is eachWay for the sockets that are a [msgr.Borrower], which fn gets first.
func (f *fixture) eachBorrower(fn func(e, peer *end)) {
	found := false
	f.eachWay(func(e, peer *end) {
		if _, ok := e.socket.(msgr.Borrower); ok {
			found = true
			fn(e, peer)
		}
	})
	if !found {
		f.t.Skip("the sockets are not a msgr.Borrower")
	}
}

// testWriteCopies overwrites what Write has taken, if the socket says that it may.
func testWriteCopies(f *fixture) {
	f.eachBorrower(func(from, to *end) {
		var copies bool
		from.call(func() { copies = from.socket.(msgr.Borrower).WriteCopies() })
		if !copies {
			return
		}
		for _, size := range []int{10, 10 * kib, f.scaled(8 * mib)} {
			data := f.random(size)
			lent := bytes.Clone(data)
			var returned atomic.Bool
			read := to.read(size, anyWay)
			f.wait(from.write(chunkpool.Lend(lent, func() { returned.Store(true) }).AsBulk()))
			from.do(func() {
				assert.True(f.t, returned.Load(), "Write kept a reference")
				clear(lent)
			})
			f.wait(read)
			to.expect(data)
		}
	})
}

// A posting is a buffer that is posted, and then taken back.
type posting struct {
	e        *end
	buf      chunkpool.Buf
	filled   int
	unposted chan struct{}
}

// poison fills a buffer that has been taken back.
const poison = 0xdb

// postThenUnpost posts a buffer of the given size until it holds at least enough
// bytes or the socket fails, and then takes it back. What it held counts as read.
func (e *end) postThenUnpost(size, enough int) *posting {
	p := &posting{e: e, buf: e.whole(make([]byte, size)), unposted: make(chan struct{})}
	e.f.t.Cleanup(p.buf.Release)
	e.call(func() {
		e.onReadable = func() { p.read(enough) }
		e.onReadable()
	})
	return p
}

func (p *posting) read(enough int) {
	var err error
	p.filled, err = p.e.socket.ReadBulk(p.buf)
	switch {
	case !errors.Is(err, msgr.ErrWouldBlock):
		p.finish()
	case p.filled >= enough:
		p.e.onReadable = p.unpost
		p.unpost()
	}
}

func (p *posting) unpost() {
	filled, ok := p.e.socket.(msgr.Borrower).UnpostBulk()
	if ok {
		assert.GreaterOrEqual(p.e.f.t, filled, p.filled, "the filled prefix shrank")
		p.filled = filled
		p.finish()
	}
}

func (p *posting) finish() {
	p.e.onReadable = nil
	p.e.got = append(p.e.got, p.buf.Bytes()[:p.filled]...)
	copy(p.buf.Bytes(), bytes.Repeat([]byte{poison}, p.buf.Len()))
	close(p.unposted)
}

func (p *posting) wait() { testenv.Receive(p.e.f.t, p.unposted) }

func (p *posting) assertUntouched() {
	p.e.do(func() {
		assert.Equal(p.e.f.t, p.buf.Len(), bytes.Count(p.buf.Bytes(), []byte{poison}), "a buffer was written to after it was taken back")
	})
}

// testUnpost takes a buffer back before anything has come, as a run starts to come,
// and part of the way through one. Each way to read must go on from there.
func testUnpost(f *fixture) {
	size := max(f.scaled(4*mib), 300*kib)
	f.eachBorrower(func(to, from *end) {
		early := to.postThenUnpost(kib, 0)
		early.wait()
		require.Zero(f.t, early.filled)

		for way, enough := range map[readWay]int{byCopy: size / 2, byLoan: 1, byBulk: 0} {
			header, run := f.random(32), f.random(size)
			written := from.write(from.whole(header), from.whole(run).AsBulk())
			f.wait(to.read(len(header), byCopy))
			to.expect(header)
			p := to.postThenUnpost(size+kib, enough)
			p.wait()
			f.wait(to.read(size, way), written)
			to.expect(run)
			p.assertUntouched()
		}
		early.assertUntouched()

		// The socket's reference has gone too.
		returned := make(chan struct{})
		lent := chunkpool.Lend(make([]byte, kib), func() { close(returned) })
		to.call(func() {
			_, err := to.socket.ReadBulk(lent)
			assert.Same(f.t, msgr.ErrWouldBlock, err)
			_, ok := to.socket.(msgr.Borrower).UnpostBulk()
			assert.True(f.t, ok, "nothing has been sent, so nothing can be writing")
		})
		lent.Release()
		testenv.Receive(f.t, returned)
	})
}

// testUnpostWhileThePeerIsStopped holds up the peer's loop, with a run on its way.
func testUnpostWhileThePeerIsStopped(f *fixture) {
	f.eachBorrower(func(to, from *end) {
		run := f.random(f.scaled(8 * mib))
		written := from.write(from.whole(run).AsBulk())
		time.Sleep(quiet)
		stopped, resume := make(chan struct{}), make(chan struct{})
		from.loop.Post(func() {
			close(stopped)
			<-resume
		})
		testenv.Receive(f.t, stopped)
		p := to.postThenUnpost(len(run)+kib, 0)
		func() {
			defer close(resume)
			p.wait()
		}()
		f.wait(to.read(len(run), anyWay), written)
		to.expect(run)
		p.assertUntouched()
	})
}

// testUnpostAsThePeerAborts needs the buffer back though what was to fill it never comes.
func testUnpostAsThePeerAborts(f *fixture) {
	f.eachBorrower(func(to, from *end) {
		run := f.random(f.scaled(8 * mib))
		from.write(from.whole(run).AsBulk())
		time.Sleep(quiet)
		from.loop.Post(func() { from.enter(func() { from.finish(from.socket.Abort) }) })
		to.postThenUnpost(len(run)+kib, 0).wait()
		require.Error(f.t, to.readToEnd(anyWay))
		assert.True(f.t, bytes.HasPrefix(run, to.take()), "the stream is wrong")
	})
}
