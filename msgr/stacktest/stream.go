package stacktest

import (
	"bytes"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

func testPingPong(f *fixture) {
	client, server := f.pair()
	client.call(func() {
		_, err := client.socket.Read(make([]byte, 1))
		assert.Same(f.t, msgr.ErrWouldBlock, err, "reading an empty socket")
	})
	f.wait(client.write()) // Writing nothing must not look like the end.
	for range f.scaled(48) {
		f.transfer(client, server, f.random(1+f.rand.IntN(600)))
		f.transfer(server, client, f.random(1+f.rand.IntN(600)))
	}
}

// testOrder sends both ways at once, mixing all kinds of piece and of read.
func testOrder(f *fixture) {
	client, server := f.pair()
	up, down := f.random(f.scaled(6*mib)), f.random(f.scaled(6*mib))
	f.wait(client.write(client.scattered(up)...), server.write(server.scattered(down)...),
		client.read(len(down), anyWay), server.read(len(up), anyWay))
	server.expect(up)
	client.expect(down)
}

// testShortReads needs a Readable after each read that leaves bytes behind.
func testShortReads(f *fixture) {
	client, server := f.pair()
	server.do(func() { server.maxRead = 7 })
	for _, way := range []readWay{byCopy, byBulk} {
		data := f.random(f.scaled(3000))
		f.wait(client.write(client.whole(data)), server.read(len(data), way))
		server.expect(data)
	}
}

// testShortWrites offers more pieces than any system call or device takes.
func testShortWrites(f *fixture) {
	client, server := f.pair()
	data := f.random(3 * 2500)
	var pieces []chunkpool.Buf
	for at := 0; at < len(data); at += 3 {
		pieces = append(pieces, chunkpool.Lend(data[at:at+3], nil))
	}
	f.wait(client.write(pieces...), server.read(len(data), byLoan))
	server.expect(data)
}

// testEarlyData has bytes arrive before there is a handler to tell.
func testEarlyData(f *fixture) {
	client, server := f.connect(f.target())
	data := f.random(100)
	written := client.write(client.whole(data))
	time.Sleep(quiet)
	server.setHandler()
	require.Eventually(f.t, server.called.Load, testenv.Patience, time.Millisecond, "the first handler was not told")
	f.wait(server.read(1, byCopy), written)

	// A handler that takes over from a paused reader is told again.
	f.wait(server.read(2, byCopy))
	time.Sleep(quiet)
	server.called.Store(false)
	server.setHandler()
	require.Eventually(f.t, server.called.Load, testenv.Patience, time.Millisecond, "the second handler was not told")
	f.wait(server.read(len(data), anyWay))
	server.expect(data)
}

// flood writes until the socket takes no more. It returns the write, which has
// at most a block to go, and the bytes that the peer should get in all.
func (f *fixture) flood(e *end, bulk bool) (job, []byte) {
	const blocks, blockSize = 1024, 256 * kib
	data := f.random(blockSize)
	block := e.whole(data)
	defer block.Release()
	if bulk {
		block = block.AsBulk()
	}
	for count := 1; count <= blocks; count++ {
		if written := e.write(block.Share()); f.stalls(e, written) {
			return written, bytes.Repeat(data, count)
		}
	}
	require.FailNow(f.t, "no backpressure", "the socket took %d bytes that nobody read", blocks*blockSize)
	return nil, nil
}

// stalls waits until a write ends or stops making progress, and reports which.
func (f *fixture) stalls(e *end, written job) bool {
	for {
		before := e.unsentBytes()
		select {
		case err := <-written:
			require.NoError(f.t, err)
			return false
		case <-time.After(quiet):
			if before > 0 && e.unsentBytes() == before {
				return true
			}
		}
	}
}

func testBackpressure(f *fixture) {
	for _, bulk := range []bool{false, true} {
		client, server := f.pair()
		written, data := f.flood(client, bulk)

		// Neither the other direction nor another socket is held up.
		f.transfer(server, client, f.random(10*kib))
		f.eachWay(func(from, to *end) { f.transfer(from, to, f.random(f.scaled(mib))) })

		f.wait(server.read(len(data), anyWay), written)
		server.expect(data)
	}
}

// testPoolExhausted keeps all that the socket lends while the pool is empty.
func testPoolExhausted(f *fixture) {
	client, server := f.pair()
	var hoard chunkpool.List
	cache := f.server.Pool.NewCache()
	defer cache.Close()
	server.do(func() {
		server.hoard = &hoard
		for size := 16 * mib; size > 0; size /= 2 {
			for b, err := cache.GetUrgent(size); err == nil; b, err = cache.GetUrgent(size) {
				hoard.Append(b)
			}
		}
	})
	data := f.random(f.scaled(4 * mib))
	written, read := client.write(client.whole(data)), server.read(len(data), byLoan)
	time.Sleep(2 * quiet)
	server.do(func() {
		hoard.Reset()
		server.hoard = nil
	})
	f.wait(written, read)
	server.expect(data)
}

// testLentMemory reuses memory as soon as the socket lets go of it, which it
// must do with no further traffic.
func testLentMemory(f *fixture) {
	client, server := f.pair()
	for _, size := range []int{10, 10 * kib, f.scaled(2 * mib)} {
		data := f.random(size)
		lent, returned := bytes.Clone(data), make(chan struct{})
		piece := chunkpool.Lend(lent, func() {
			clear(lent)
			close(returned)
		})
		f.wait(client.write(piece.AsBulk()), server.read(size, anyWay))
		server.expect(data)
		testenv.Receive(f.t, returned)
	}
}

// testBulk sends framed runs, as the messenger does. The mark and the way of
// reading need not agree.
func testBulk(f *fixture) {
	f.eachWay(func(from, to *end) {
		for _, size := range []int{1, 4 * kib, 64*kib + 1, f.scaled(3 * mib)} {
			for _, c := range []struct {
				marked bool
				way    readWay
			}{{true, byBulk}, {false, byBulk}, {true, byLoan}, {true, byCopy}} {
				header, run, trailer := f.random(32), f.random(size), f.random(13)
				piece := from.whole(run)
				if c.marked {
					piece = piece.AsBulk()
				}
				written := from.write(from.whole(header), piece, from.whole(trailer))
				to.do(func() { to.maxRead = max(size, len(header)) })
				f.wait(to.read(len(header), byCopy))
				to.expect(header)
				f.wait(to.read(size, c.way))
				to.expect(run)
				f.wait(to.read(len(trailer), byLoan), written)
				to.expect(trailer)
			}
		}
	})
}

// testMove moves both ends again and again, with data on its way in both
// directions and some of it unread.
func testMove(f *fixture) {
	const rounds = 8
	client, server := f.pair()
	size := f.scaled(2 * mib)
	up, down := f.random(size), f.random(size)
	writes := []job{client.write(client.scattered(up)...), server.write(server.scattered(down)...)}
	for round := 1; round <= rounds; round++ {
		// No bulk buffer may be posted during a move, so only the server's
		// reads, which have ended by then, use one.
		read := client.read(size*round/rounds, readWay(round%int(byBulk)))
		client.move()
		f.wait(server.read(size*round/rounds, anyWay))
		server.move()
		f.wait(read)
	}
	f.wait(writes...)
	server.expect(up)
	client.expect(down)
}

func testMoveWhileBlocked(f *fixture) {
	client, server := f.pair()
	written, data := f.flood(client, false)
	client.move()
	server.move()
	f.wait(server.read(len(data), anyWay), written)
	server.expect(data)
}
