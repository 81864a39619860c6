package stacktest

import (
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// expectEnd checks that the stream holds exactly data, and that its end
// persists for each way of reading.
func (f *fixture) expectEnd(e *end, data []byte) {
	f.t.Helper()
	for _, way := range []readWay{anyWay, byCopy, byLoan, byBulk} {
		require.Same(f.t, io.EOF, e.readToEnd(way))
	}
	e.expect(data)
	assert.Empty(f.t, e.take(), "bytes that were never sent")
}

func testHalfClose(f *fixture) {
	f.eachWay(func(from, to *end) {
		request := f.random(f.scaled(300 * kib))
		written, read := from.write(from.scattered(request)...), to.read(len(request)-100, byCopy)
		f.wait(written)
		from.closeWrite()
		f.wait(read)
		f.expectEnd(to, request)
		assert.Error(f.t, testenv.Receive(f.t, from.write(from.whole([]byte("x")))), "writing after CloseWrite")

		// The reply is larger than a window, so credit must still flow.
		f.transfer(to, from, f.random(f.scaled(4*mib)))
		to.closeWrite()
		f.expectEnd(from, nil)
	})
}

func testBulkCutShort(f *fixture) {
	client, server := f.pair()
	data := f.random(10 * kib)
	server.do(func() { server.maxRead = 2 * len(data) })
	read := server.read(2*len(data), byBulk)
	f.wait(client.write(client.whole(data).AsBulk()))
	client.closeWrite()
	require.Same(f.t, io.EOF, testenv.Receive(f.t, read))
	server.expect(data)
}

// testCloseDelivers closes the moment that the last byte is taken, with input
// that was never read.
func testCloseDelivers(f *fixture) {
	for _, c := range []struct {
		size int
		way  readWay
	}{{0, byCopy}, {100, byBulk}, {f.scaled(3 * mib), byCopy}} {
		f.eachWay(func(from, to *end) {
			f.wait(to.write(to.whole([]byte("never read"))), from.read(1, c.way))
			data := f.random(c.size)
			read := to.read(c.size+1, anyWay)
			f.wait(from.write(from.scattered(data)...))
			from.close()
			from.close()
			require.Same(f.t, io.EOF, testenv.Receive(f.t, read))
			f.expectEnd(to, data)
		})
	}
}

// testCloseInFlight closes with writes blocked and bulk buffers half filled.
// What it checks is left to the leak checks and the pool's poison.
func testCloseInFlight(f *fixture) {
	for _, finish := range []func(*end){(*end).close, (*end).abort} {
		client, server := f.pair()
		for _, e := range []*end{client, server} {
			e.do(func() { e.maxRead = 8 * mib })
			e.read(8*mib, byBulk)
			e.write(e.whole(f.random(f.scaled(4 * mib))).AsBulk())
		}
		finish(server)
		finish(client)
	}
}

func testCloseInCallback(f *fixture) {
	f.eachWay(func(from, to *end) {
		closed := make(chan struct{})
		to.do(func() {
			to.onReadable = func() {
				// A short read leaves a notification pending.
				if n, _ := to.socket.Read(make([]byte, 1)); n > 0 {
					to.finish(to.socket.Close)
					close(closed)
				}
			}
		})
		from.write(from.whole(f.random(100)))
		testenv.Receive(f.t, closed)
		assert.Error(f.t, from.readToEnd(anyWay))
	})
}

// expectFailure checks that a socket whose peer has gone says so to a reader
// that waits and to a writer that is blocked, and goes on saying so.
func (f *fixture) expectFailure(e *end, read, written job) {
	f.t.Helper()
	require.Error(f.t, testenv.Receive(f.t, read))
	require.Error(f.t, testenv.Receive(f.t, written))
	for _, way := range []readWay{byCopy, byLoan, byBulk} {
		assert.Error(f.t, e.readToEnd(way))
	}
	assert.Error(f.t, testenv.Receive(f.t, e.write(e.whole([]byte("x")))))
}

func testAbort(f *fixture) {
	f.eachWay(func(from, to *end) {
		written := f.writeForEver(to)
		data := f.random(10 * kib)
		read := to.read(len(data)+1, anyWay)
		f.wait(from.write(from.whole(data)))
		from.abort()
		from.close()
		f.expectFailure(to, read, written)
		got := to.take()
		require.LessOrEqual(f.t, len(got), len(data))
		to.expect(data[:len(got)])
	})
}

// writeForEver offers more than any socket takes from a peer that does not read.
func (f *fixture) writeForEver(e *end) job {
	block := e.whole(make([]byte, 256*kib))
	defer block.Release()
	e.do(func() {
		for range 1024 {
			e.unsent.AppendShared(block)
		}
	})
	return e.write()
}

// victimVariable tells a child process where to dial.
const victimVariable = "ASYNCMSGR_STACKTEST_VICTIM"

func testPeerDies(f *fixture) {
	const lastWords = "I am about to be killed"
	if f.InProcess {
		f.t.Skip("the stack does not leave its process")
	}
	if addr := os.Getenv(victimVariable); addr != "" {
		victim := f.dial(msgr.DialTarget{Addr: addr, Timeout: testenv.Patience})
		require.NoError(f.t, testenv.Receive(f.t, victim.outcome))
		f.wait(victim.write(victim.whole([]byte(lastWords))))
		time.Sleep(testenv.Patience)
		return
	}

	self, err := os.Executable()
	require.NoError(f.t, err)
	command := testenv.Emulated(self, "-test.run=^"+strings.ReplaceAll(regexp.QuoteMeta(f.t.Name()), "/", "$/^")+"$")
	child := exec.Command(command[0], command[1:]...)
	child.Env = append(os.Environ(), victimVariable+"="+f.listener.Addr().String())
	child.Stdout, child.Stderr = f.t.Output(), f.t.Output()
	require.NoError(f.t, child.Start())
	defer func() {
		_ = child.Process.Kill()
		_ = child.Wait()
	}()

	survivor := testenv.Receive(f.t, f.accepted)
	survivor.setHandler()
	f.wait(survivor.read(len(lastWords), anyWay))
	survivor.expect([]byte(lastWords))
	read, written := survivor.read(1, anyWay), f.writeForEver(survivor)
	require.NoError(f.t, child.Process.Kill())
	f.expectFailure(survivor, read, written)
}
