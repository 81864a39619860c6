package rawpeer

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
)

// The victim's handlers. All that get a stream echo it, but for the fast one.
const (
	typePlain = iota + 1
	typeFast
	typeConcurrent
	// typeWaiting is concurrent, and holds a call until its context ends.
	typeWaiting
)

// The victim's own calls, in the order of their TIDs.
const (
	callWithInto = iota + 1
	streamWithReadInto
	streamWithReceive
)

const placeSize = 100 << 10

// A victim is a messenger with every kind of handler, and every kind of call in progress.
type victim struct {
	*msgr.Messenger
	t    *testing.T
	pool *chunkpool.Pool
	conn *msgr.Conn

	cancel  context.CancelFunc
	calling atomic.Int32
	// These count the peer's calls that were served, and the victim's that succeeded.
	served, answered atomic.Int32
}

// A borrowingStack is the memory stack, with sockets that the messenger lands data on.
type borrowingStack struct {
	*msgrtest.Memory
	msgr.Network
	host msgr.Host
}

func (s *borrowingStack) Open(host msgr.Host) (_ msgr.Network, err error) {
	s.host = host
	s.Network, err = s.Memory.Open(host)
	return s, err
}

func (s *borrowingStack) Listen(addr string, accept func(msgr.ConnectedSocket)) (msgr.ServerSocket, error) {
	return s.Network.Listen(addr, func(socket msgr.ConnectedSocket) { accept(&borrower{ConnectedSocket: socket}) })
}

type borrower struct {
	msgr.ConnectedSocket
	filled int
}

func (b *borrower) WriteCopies() bool { return true }

func (b *borrower) ReadBulk(dst chunkpool.Buf) (filled int, err error) {
	for b.filled < dst.Len() {
		n, err := b.Read(dst.Bytes()[b.filled:])
		b.filled += n
		if err != nil {
			return b.filled, err
		}
	}
	filled, _ = b.UnpostBulk()
	return filled, nil
}

func (b *borrower) UnpostBulk() (filled int, ok bool) {
	filled, b.filled = b.filled, 0
	return filled, true
}

// meet starts a victim, and opens a session with it.
func meet(t *testing.T, asCeph bool) (*victim, *peer) {
	pool, err := chunkpool.New(chunkpool.Config{MaxBytes: 16 << 20})
	require.NoError(t, err)
	v, stack := &victim{t: t, pool: pool}, &borrowingStack{Memory: msgrtest.NewMemory()}
	v.Messenger, err = msgr.New(stack, msgr.Config{Dispatcher: v.dispatcher(), Pool: pool, Loops: 1, BulkSize: 2 << 10, Logger: zerolog.Nop()})
	require.NoError(t, err)
	_, err = v.Listen(victimAddr)
	require.NoError(t, err)

	p := &peer{loop: stack.host.Loops.Pick()}
	p.do(func() { p.socket = stack.Dial(p.loop, msgr.DialTarget{Addr: victimAddr}, p) })
	p.open(asCeph)
	require.Len(t, v.Conns(), 1)
	v.conn = v.Conns()[0]
	v.startCalls()
	return v, p
}

func (v *victim) dispatcher() msgr.Dispatcher {
	echo := msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		defer v.served.Add(1)
		if s := m.Stream(); s != nil {
			_, err := io.Copy(s, s)
			return err
		}
		return m.Reply(ctx, m)
	})
	wait := msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		defer v.served.Add(1)
		if m.IsCall() {
			<-ctx.Done()
		}
		return ctx.Err()
	})
	var mux msgr.Mux
	mux.Handle(typePlain, echo)
	mux.Handle(typeFast, msgr.Fast(echo))
	mux.Handle(typeConcurrent, msgr.Concurrent(2, echo))
	mux.Handle(typeWaiting, msgr.Concurrent(2, wait))
	return &mux
}

func (v *victim) startCalls() {
	ctx, cancel := context.WithCancel(context.Background())
	v.cancel = cancel
	place := func() chunkpool.Buf { return chunkpool.Lend(make([]byte, placeSize), nil) }
	stream := func(read func(*msgr.Stream)) func() (*msgr.Message, error) {
		return func() (*msgr.Message, error) {
			s, err := v.conn.OpenStream(ctx, &msgr.Message{})
			if err != nil {
				return nil, err
			}
			read(s)
			return s.Finish()
		}
	}
	for _, call := range []func() (*msgr.Message, error){
		func() (*msgr.Message, error) { return v.conn.Call(ctx, &msgr.Message{Into: place()}) },
		stream(func(s *msgr.Stream) { _, _ = s.ReadInto(place()) }),
		stream(func(s *msgr.Stream) { _, _ = io.Copy(s, s) }),
	} {
		v.calling.Add(1)
		go func() {
			defer v.calling.Add(-1)
			if reply, err := call(); err == nil {
				v.answered.Add(1)
				reply.Release()
			}
		}()
		synctest.Wait()
	}
}

// giveUp cancels the victim's calls, which must not wait for the peer.
func (v *victim) giveUp() {
	v.cancel()
	synctest.Wait()
	assert.Zero(v.t, v.calling.Load(), "calls have outlasted their context")
}

// part hangs up. The conn's end must then end every call and handler, and free all.
func (v *victim) part(p *peer) {
	p.do(func() { p.socket.Abort() })
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	assert.NoError(v.t, v.conn.Wait(ctx), "a handler hangs")
	synctest.Wait()
	assert.Zero(v.t, v.calling.Load(), "calls have outlasted their conn")
	v.cancel()
	assert.NoError(v.t, v.Close())
	assert.Zero(v.t, v.Stats().SendQueue)
	assert.Zero(v.t, v.Stats().ReceiveQueue)
	assert.NoError(v.t, v.pool.Close())
}
