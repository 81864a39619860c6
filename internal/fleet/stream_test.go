package fleet_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

const hugeStream int64 = 2 << 30

func TestHugeStreamArrivesWholeThroughCutsInLittleMemory(t *testing.T) {
	if testenv.Race() {
		t.Skip("2 GiB is too much for the race detector: make test runs this without it")
	}
	switch role() {
	case "receiver":
		receiveHugeStream(t)
		return
	case "sender":
		sendHugeStream(t)
		return
	}
	const cuts, memory = 50, 256 << 20
	receiver, sender := spawn(t, "receiver", 0), spawn(t, "sender", 0)
	// The cuts fall at random, so aim well above the number that is required.
	proxy := testproxy.Start(t, receiver.hear(), testproxy.Config{CutEvery: int(hugeStream / (2 * cuts)), Seed: testenv.Rand(t).Uint64()})
	sender.tell(proxy.Addr().String())

	require.Equal(t, strconv.FormatInt(hugeStream, 10), sender.hear(), "bytes that the receiver verified")
	reconnects := sender.hearNumber()
	assert.GreaterOrEqual(t, reconnects, cuts)
	receiver.tell("done")
	sent, received := sender.hearNumber(), receiver.hearNumber()
	assert.Less(t, sent, memory, "the sender's peak memory")
	assert.Less(t, received, memory, "the receiver's peak memory")
	t.Logf("%d reconnects; at most %d MiB in the sender and %d MiB in the receiver", reconnects, sent>>20, received>>20)
}

func sendHugeStream(t *testing.T) {
	m, err := msgr.New(tcp.Stack{}, msgr.Config{Insecure: true, Policy: msgr.LosslessClient})
	require.NoError(t, err)
	defer m.Close()
	conn, err := m.Connect(listen(t))
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 5*testenv.Patience)
	defer cancel()
	stream, err := conn.OpenStream(ctx, &msgr.Message{})
	require.NoError(t, err)
	defer stream.Close()
	_, err = io.Copy(stream, io.LimitReader(noise(), hugeStream))
	require.NoError(t, err)
	reply, err := stream.Finish()
	require.NoError(t, err)
	defer reply.Release()
	say(string(reply.Front))
	say(m.Stats().Reconnects)
	say(peakMemory(t))
}

func receiveHugeStream(t *testing.T) {
	verify := msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		n, err := io.Copy(&verifier{want: noise()}, m.Stream())
		if err != nil {
			return fmt.Errorf("after %d bytes: %w", n, err)
		}
		return m.Reply(ctx, &msgr.Message{Front: strconv.AppendInt(nil, n, 10)})
	})
	m, err := msgr.New(tcp.Stack{}, msgr.Config{Insecure: true, Policy: msgr.StatefulServer, Dispatcher: msgr.Concurrent(1, verify)})
	require.NoError(t, err)
	defer m.Close()
	addr, err := m.Listen("127.0.0.1:0")
	require.NoError(t, err)
	say(addr)
	listen(t)
	say(peakMemory(t))
}

// noise returns the same endless bytes each time.
func noise() io.Reader { return rand.NewChaCha8([32]byte{}) }

// A verifier takes only the bytes that want has next.
type verifier struct {
	want io.Reader
	next []byte
}

func (v *verifier) Write(p []byte) (int, error) {
	v.next = slices.Grow(v.next[:0], len(p))[:len(p)]
	if _, err := io.ReadFull(v.want, v.next); err != nil {
		return 0, err
	}
	if !bytes.Equal(p, v.next) {
		return 0, msgr.CodeDataLoss
	}
	return len(p), nil
}

// peakMemory returns the most bytes that this process has had resident. A child's rusage
// would count its parent's memory too.
func peakMemory(t *testing.T) int {
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib int
	_, err = fmt.Sscan(rest, &kib)
	require.NoError(t, err)
	return kib << 10
}

func (p *process) hearNumber() int {
	p.t.Helper()
	n, err := strconv.Atoi(p.hear())
	require.NoError(p.t, err)
	return n
}
