package msgrtest_test

import (
	"io"
	"math/bits"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/netconn"
)

// newFaulty returns a Faulty, and a way to connect it to a sound peer.
func newFaulty(t *testing.T, plan msgrtest.Plan) (*msgrtest.Faulty, func() (faulty, sound net.Conn)) {
	testenv.NoLeaks(t)
	open := func(stack msgr.Stack) *netconn.Network {
		network, err := netconn.Open(stack, netconn.Config{})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, network.Close()) })
		return network
	}
	memory := msgrtest.NewMemory()
	faults := msgrtest.NewFaulty(memory, plan)
	client := open(faults)
	listener, err := open(memory).Listen(":0")
	require.NoError(t, err)
	return faults, func() (faulty, sound net.Conn) {
		faulty, err := client.Dial(t.Context(), listener.Addr().String())
		require.NoError(t, err)
		sound, err = listener.Accept()
		require.NoError(t, err)
		return faulty, sound
	}
}

// sendZeros sends n zeros, step at a time, and returns what arrives.
func sendZeros(from, to net.Conn, n, step int) ([]byte, error) {
	go func() {
		for ; n > 0; n -= step {
			_, _ = from.Write(make([]byte, min(n, step)))
		}
		_ = from.Close()
	}()
	return io.ReadAll(to)
}

func flippedBits(data []byte) (n uint64) {
	for _, b := range data {
		n += uint64(bits.OnesCount8(b))
	}
	return n
}

func TestPlanStrikesTheSamePlacesHoweverBytesAreBatched(t *testing.T) {
	plan := msgrtest.Plan{Seed: testenv.Rand(t).Uint64(), CutEvery: 50_000, CorruptEvery: 100}
	var runs [][]byte
	for _, step := range []int{100_000, 333} {
		faults, connect := newFaulty(t, plan)
		faulty, sound := connect()
		got, err := sendZeros(sound, faulty, 100_000, step)
		require.ErrorIs(t, err, syscall.ECONNRESET)
		assert.Equal(t, msgrtest.Counts{Cuts: 1, Corruptions: flippedBits(got)}, faults.Counts())
		assert.GreaterOrEqual(t, int(flippedBits(got)), len(got)/200)
		runs = append(runs, got)
	}
	assert.Equal(t, runs[0], runs[1])
}

func TestPlanHoldsBytesBack(t *testing.T) {
	const wait = 30 * time.Millisecond
	for _, plan := range []msgrtest.Plan{{Delay: wait}, {StallEvery: 500, StallFor: wait}} {
		_, connect := newFaulty(t, plan)
		start := time.Now()
		faulty, sound := connect()
		got, err := sendZeros(sound, faulty, 1000, 1000)
		require.NoError(t, err)
		assert.Equal(t, make([]byte, 1000), got)
		assert.GreaterOrEqual(t, time.Since(start), wait)
	}
}

func TestCutReachesBothEndsAndSparesNewSockets(t *testing.T) {
	faults, connect := newFaulty(t, msgrtest.Plan{})
	faulty, sound := connect()
	faults.Cut()
	for _, conn := range []net.Conn{sound, faulty} {
		_, err := io.ReadAll(conn)
		assert.ErrorIs(t, err, syscall.ECONNRESET)
	}

	faulty, sound = connect()
	faults.Corrupt()
	got, err := sendZeros(sound, faulty, 1000, 100)
	require.NoError(t, err)
	assert.Len(t, got, 1000)
	assert.EqualValues(t, 1, flippedBits(got))
	assert.Equal(t, msgrtest.Counts{Cuts: 1, Corruptions: 1}, faults.Counts())
}

func TestStallHoldsBothDirections(t *testing.T) {
	faults, connect := newFaulty(t, msgrtest.Plan{})
	faulty, sound := connect()
	faults.Stall()
	results := make(chan error)
	for _, conn := range []net.Conn{faulty, sound} {
		go func() {
			_, err := conn.Write([]byte("x"))
			results <- err
		}()
		require.NoError(t, conn.SetReadDeadline(time.Now().Add(20*time.Millisecond)))
	}
	for _, conn := range []net.Conn{faulty, sound} {
		_, err := conn.Read(make([]byte, 1))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	}
	faults.Resume()
	for _, conn := range []net.Conn{faulty, sound} {
		require.NoError(t, conn.SetReadDeadline(time.Time{}))
		_, err := conn.Read(make([]byte, 1))
		require.NoError(t, err)
		require.NoError(t, testenv.Receive(t, results))
	}
}
