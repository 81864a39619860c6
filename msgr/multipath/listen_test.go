package multipath_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

var echo = msgr.Config{
	Dispatcher: msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error { return m.Reply(ctx, m) }),
}

// call has a message echoed, and returns the stack that carried it.
func call(t *testing.T, from *msgr.Messenger, addr string) (string, error) {
	c, err := from.Connect(addr)
	require.NoError(t, err)
	reply, err := c.Call(patient(t), &msgr.Message{Front: []byte("hello")})
	if err != nil {
		return "", err
	}
	defer reply.Release()
	assert.Equal(t, "hello", string(reply.Front))
	eventually(t, "the conn describes its socket", func() bool { return c.Stats().Socket.Stack != "" })
	return c.Stats().Socket.Stack, nil
}

func TestOnePortServesEveryClient(t *testing.T) {
	testenv.NoLeaks(t)
	shm := rdma.Stack{Provider: rdma.SHM}
	server := startNode(t, multipath.Stack{Stacks: map[string]msgr.Stack{"auto": rdma.Stack{Provider: rdma.SHM, Fallback: true}}}, echo)
	addr := server.listen(anyPort)
	for want, stack := range map[string]msgr.Stack{"tcp": tcp.Stack{}, "rdma": shm, "multipath": multipath.Stack{
		Stacks: map[string]msgr.Stack{"tcp": tcp.Stack{}, "rdma": shm},
		Paths:  map[string][]multipath.Path{addr: {{Stack: "rdma", Addr: addr}, {Addr: addr}}},
	}} {
		got, err := call(t, startMessenger(t, stack, msgr.Config{}), addr)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	eventually(t, "both paths have joined", func() bool { return len(server.socket().Paths) == 2 })
	assert.Len(t, server.Network.Stats(), 1)
}

func TestOrdinaryPeer(t *testing.T) {
	bound, err := startMessenger(t, tcp.Stack{}, echo).Listen(anyPort)
	require.NoError(t, err)

	_, err = call(t, startMessenger(t, multipath.Stack{}, msgr.Config{}), bound.String())
	assert.ErrorIs(t, err, multipath.ErrNoPath)

	knowing := multipath.Stack{Ordinary: func(peer string) bool { return peer == bound.String() }}
	stack, err := call(t, startMessenger(t, knowing, msgr.Config{}), bound.String())
	require.NoError(t, err)
	assert.Equal(t, "tcp", stack)
}

func TestForeignPathIsRefused(t *testing.T) {
	r := proxied(t, options{}, plain)
	stranger := startNode(t, multipath.Stack{}, echo)
	foreign := multipath.Path{Addr: stranger.listen(anyPort)}
	finish := r.load(8, mixedSizes...)
	require.NoError(t, r.client.AddPath(r.peer, foreign))
	assert.ErrorContains(t, r.client.await(foreign, multipath.Down).Cause, "refused by the peer")
	r.progress(20)
	finish()
	assert.Empty(t, stranger.Conns())
	assert.Empty(t, stranger.Network.Stats())
}

func rawDial(t *testing.T, addr string, first []byte) net.Conn {
	c, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	require.NoError(t, c.SetDeadline(time.Now().Add(testenv.Patience)))
	_, err = c.Write(first)
	require.NoError(t, err)
	return c
}

func TestHellos(t *testing.T) {
	addr := startNode(t, multipath.Stack{}, echo).listen(anyPort)
	token := frame.Token{1}
	future := frame.Hello{Token: token, Attempt: 9}.Append(nil)
	future[len(frame.Magic)]++
	for _, c := range []struct {
		hello []byte
		want  frame.Verdict
	}{
		{frame.Hello{Token: token, Attempt: 1}.Append(nil), frame.UnknownSocket},
		{frame.Hello{Open: true, Token: token, Attempt: 5}.Append(nil), frame.Welcome},
		{frame.Hello{Token: frame.Token{2}, Slot: 1, Attempt: 6}.Append(nil), frame.UnknownSocket},
		{frame.Hello{Token: token, Attempt: 5}.Append(nil), frame.Stale},
		{frame.Hello{Open: true, Token: token, Attempt: 4}.Append(nil), frame.Stale},
		{frame.Hello{Token: token, Attempt: 6}.Append(nil), frame.Welcome},
		{frame.Hello{Token: token, Slot: frame.MaxPaths, Attempt: 7}.Append(nil), frame.BadHello},
		{future, frame.BadVersion},
	} {
		var reply [frame.ReplySize]byte
		_, err := io.ReadFull(rawDial(t, addr, c.hello), reply[:])
		require.NoError(t, err)
		assert.Equal(t, c.want, frame.ParseReply(&reply), "%q", c.hello)
	}
}

func TestSilentClient(t *testing.T) {
	addr := startNode(t, multipath.Stack{ConnectTimeout: 200 * time.Millisecond}, echo).listen(anyPort)
	silent := rawDial(t, addr, nil)
	banner := make([]byte, 8)
	_, err := io.ReadFull(silent, banner)
	require.NoError(t, err)
	assert.Equal(t, "ceph v2\n", string(banner), "a silent client is an ordinary one")
}

func TestCloseDropsStrangers(t *testing.T) {
	testenv.NoLeaks(t)
	server := startNode(t, multipath.Stack{ConnectTimeout: time.Hour}, echo)
	addr := server.listen(anyPort)
	halfway := rawDial(t, addr, []byte(frame.Magic))
	_, err := call(t, startMessenger(t, tcp.Stack{}, msgr.Config{}), addr)
	require.NoError(t, err)
	require.NoError(t, server.Messenger.Close())
	n, err := halfway.Read(make([]byte, 1))
	assert.Zero(t, n)
	assert.False(t, os.IsTimeout(err))
}

func TestListenOnUnknownStack(t *testing.T) {
	_, err := startNode(t, multipath.Stack{}, echo).Messenger.Listen("rdma://" + anyPort)
	assert.ErrorContains(t, err, `no stack is named "rdma"`)
}

func TestStrangersAreBounded(t *testing.T) {
	const bound = 4096
	stack := msgrtest.NewMemory()
	stacks := map[string]msgr.Stack{"memory": stack}
	addr := startNode(t, multipath.Stack{Stacks: stacks, ConnectTimeout: time.Hour}, echo).listen(anyPort)

	loops, err := eventloop.NewGroup(1, eventloop.Config{})
	require.NoError(t, err)
	defer loops.Close()
	client := startMessenger(t, multipath.Stack{Stacks: stacks}, msgr.Config{})
	network, err := stack.Open(msgr.Host{Loops: loops, Pool: client.Pool()})
	require.NoError(t, err)
	defer network.Close()

	loop, dropped := loops.Pick(), make(chan struct{}, bound+1)
	silent := make([]silentClient, bound+1)
	require.NoError(t, loop.Do(func() {
		for i := range silent {
			silent[i] = silentClient{dropped: dropped}
			silent[i].socket = network.Dial(loop, msgr.DialTarget{Addr: addr}, &silent[i])
		}
	}))
	testenv.Receive(t, dropped)
	_, err = call(t, client, addr)
	assert.NoError(t, err, "a real client still gets in")
	assert.LessOrEqual(t, len(dropped), 1)
	require.NoError(t, loop.Do(func() {
		for _, c := range silent {
			c.socket.Abort()
		}
	}))
}

type silentClient struct {
	socket  msgr.ConnectedSocket
	dropped chan<- struct{}
}

func (c *silentClient) Connected(error) {}
func (c *silentClient) Writable()       {}

func (c *silentClient) Readable() {
	if _, err := c.socket.Read(make([]byte, 1)); !errors.Is(err, msgr.ErrWouldBlock) {
		c.socket.Abort()
		c.dropped <- struct{}{}
	}
}
