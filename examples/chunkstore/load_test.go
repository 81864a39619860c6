package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

// sizes lie on each side of those at which a message takes another way through the messenger.
var sizes = []int{100, 2 << 10, 20 << 10, 500, 8 << 10, 100, 100 << 10}

// A load writes chunks, and remembers those that were acknowledged.
type load struct {
	t      *testing.T
	client client

	mu    sync.Mutex
	acked []chunkID
	// beforeWrite, unless it is nil, is told of each new chunk.
	beforeWrite func(chunkID)
}

// write stores a new chunk. It then overwrites the buffer at once, which is its right however the call ended.
func (l *load) write(ctx context.Context, serial int) (chunkID, error) {
	data := make([]byte, sizes[serial%len(sizes)])
	rand.Read(data)
	l.mu.Lock()
	if l.beforeWrite != nil {
		l.beforeWrite(idOf(data))
	}
	l.mu.Unlock()
	id, err := l.client.put(ctx, data)
	clear(data)
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.acked = append(l.acked, id)
	}
	return id, err
}

func (l *load) read(ctx context.Context, id chunkID) error {
	buf := make([]byte, slices.Max(sizes))
	data, err := l.client.get(ctx, id, buf)
	if err == nil && idOf(data) != id {
		err = fmt.Errorf("chunk %s came back as %d other bytes", id, len(data))
	}
	clear(buf)
	return err
}

// writeAndRead gives a write, and the read of what it wrote, one deadline.
func (l *load) writeAndRead(serial int, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(l.t.Context(), timeout)
	defer cancel()
	id, err := l.write(ctx, serial)
	if err != nil {
		return err
	}
	return l.read(ctx, id)
}

func (l *load) acknowledged() []chunkID {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.acked)
}

// run keeps some callers busy until stop is called. None of their requests may fail.
func (l *load) run() (stop func()) {
	running, cancel := context.WithCancel(l.t.Context())
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			for serial := caller; running.Err() == nil; serial++ {
				err := l.writeAndRead(serial, testenv.Patience)
				if l.t.Context().Err() != nil || !assert.NoError(l.t, err) {
					return
				}
				time.Sleep(20 * time.Millisecond) // Each chunk must be checked, and perhaps repaired.
			}
		})
	}
	stop = func() {
		cancel()
		callers.Wait()
	}
	l.t.Cleanup(stop)
	return stop
}

// progress waits until more writes are acknowledged than run has in flight.
func (l *load) progress() {
	l.t.Helper()
	goal := len(l.acknowledged()) + 10
	require.Eventually(l.t, func() bool { return len(l.acknowledged()) >= goal }, testenv.Patience, 10*time.Millisecond, "writes have stopped")
}

// hang has each use of a new chunk block in the kernel at one daemon, until mend is called. In the
// chunk's place it finds a pipe that nobody writes to.
func (l *load) hang(c *cluster, n int) (mend func()) {
	var pipes []string
	setHook := func(hook func(chunkID)) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.beforeWrite = hook
	}
	setHook(func(id chunkID) {
		if slices.Contains(l.client.replicas(id), nameOf(n)) {
			pipes = append(pipes, c.file(nameOf(n), id))
			assert.NoError(l.t, syscall.Mkfifo(pipes[len(pipes)-1], 0o600))
		}
	})
	return func() {
		setHook(nil)
		for _, path := range pipes {
			pipe, err := os.OpenFile(path, os.O_RDWR, 0)
			require.NoError(l.t, err)
			require.NoError(l.t, errors.Join(os.Remove(path), pipe.Close()))
		}
	}
}

// verify requires each acknowledged chunk to be readable, and on at least two disks.
func (l *load) verify(c *cluster) {
	l.t.Helper()
	for _, id := range l.acknowledged() {
		require.NoError(l.t, l.read(patient(l.t), id))
		require.GreaterOrEqual(l.t, c.copies(id, l.client.IDs()), quorum, "copies of %s", id)
	}
}

// awaitRepair waits until each chunk that has been acknowledged so far is on all of its replicas.
func (l *load) awaitRepair(c *cluster) {
	l.t.Helper()
	left := l.acknowledged()
	require.Eventually(l.t, func() bool {
		left = slices.DeleteFunc(left, func(id chunkID) bool { return c.copies(id, l.client.replicas(id)) == copies })
		return len(left) == 0
	}, testenv.Patience, 50*time.Millisecond, "a replica has not been repaired")
}
