package msgr_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func openStream(t *testing.T, c *msgr.Conn, request *msgr.Message) *msgr.Stream {
	t.Helper()
	s, err := c.OpenStream(patient(t), request)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func streaming(serve func(s *msgr.Stream) error) msgr.Dispatcher {
	return msgr.Concurrent(2*msgr.MaxStreams, handler(func(ctx context.Context, m *msgr.Message) error {
		if m.Stream() == nil {
			return m.Reply(ctx, m)
		}
		return serve(m.Stream())
	}))
}

func echoMessages(s *msgr.Stream) error {
	for m, err := range s.All() {
		if err == nil {
			err = s.Send(m)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func TestAPlainCallToAStreamsHandlerIsAnError(t *testing.T) {
	for _, use := range []func(*msgr.Stream) error{
		echoMessages,
		func(s *msgr.Stream) error { _, err := io.Copy(s, s); return err },
		func(s *msgr.Stream) error { _, err := s.Write([]byte("x")); return err },
		func(s *msgr.Stream) error { _, err := s.ReadInto(chunkpool.Lend([]byte("x"), nil)); return err },
		func(s *msgr.Stream) error { return s.Send(&msgr.Message{}) },
		(*msgr.Stream).Close,
	} {
		_, c := pairOn(t, tcp.Stack{}, msgr.Config{Dispatcher: handler(func(_ context.Context, m *msgr.Message) error { return use(m.Stream()) })})
		assert.ErrorIs(t, callWith(patient(t), c, &msgr.Message{}), msgr.CodeInvalidArgument)
	}
}

// exchangeShapes sends messages of many sizes down an echoing stream, and checks what comes back.
func exchangeShapes(t *testing.T, c *msgr.Conn, count int, sizes ...int) {
	s := openStream(t, c, &msgr.Message{})
	shape := func(i int) *msgr.Message {
		return &msgr.Message{Type: msgr.MessageType(i), Front: pattern(i%3, i), Data: pattern(sizes[i%len(sizes)], i)}
	}
	sent := inBackground(func() error {
		for i := range count {
			if err := s.Send(shape(i)); err != nil {
				return err
			}
		}
		return s.CloseSend()
	})
	for i := range count {
		m, err := s.Receive()
		require.NoError(t, err)
		want := shape(i)
		require.True(t, m.Type == want.Type && bytes.Equal(m.Front, want.Front) && bytes.Equal(m.Data, want.Data), "message %d", i)
		m.Release()
	}
	_, err := s.Receive()
	require.Equal(t, io.EOF, err)
	require.NoError(t, <-sent)
}

func TestAStreamCarriesMessagesOfAnySizeBothWays(t *testing.T) {
	eachStack(t, func(t *testing.T, stack msgr.Stack) {
		_, c := pairOn(t, stack, msgr.Config{Dispatcher: streaming(echoMessages), Loops: 2})
		exchangeShapes(t, c, 2000, 0, 10, 900)
		exchangeShapes(t, c, 7, 0, 5000, 64<<10, 300_000, 9<<20)
	})
}

func TestAStreamGoesOnThroughReconnects(t *testing.T) {
	server := start(t, msgr.Config{Dispatcher: streaming(echoMessages), Policy: msgr.StatefulServer})
	proxy := testproxy.Start(t, server.addr, testproxy.Config{CutEvery: 300_000, Seed: testenv.Rand(t).Uint64()})
	c := start(t, msgr.Config{Policy: msgr.LosslessClient, MaxBackoff: 5 * time.Millisecond}).connect(proxy.Addr().String())
	exchangeShapes(t, c, 1000, 0, 10, 900, 5000, 20_000)
	assert.Greater(t, c.Stats().Reconnects, uint64(10))
}

func TestAStreamIsAReaderAndAWriter(t *testing.T) {
	eachStack(t, func(t *testing.T, stack msgr.Stack) {
		_, c := pairOn(t, stack, msgr.Config{Dispatcher: streaming(func(s *msgr.Stream) error {
			_, err := io.Copy(s, s)
			return err
		})})
		data := pattern(2<<20+17, 1)
		readInto := func(buf chunkpool.Buf) func(*msgr.Stream) ([]byte, error) {
			return func(s *msgr.Stream) (all []byte, err error) {
				defer buf.Release()
				for err == nil {
					var n int
					n, err = s.ReadInto(buf)
					all = append(all, buf.Bytes()[:n]...)
				}
				assert.Equal(t, io.ErrUnexpectedEOF, err)
				return all, nil
			}
		}
		pooled, err := c.Messenger().Pool().Get(1 << 20)
		require.NoError(t, err)
		for i, read := range []func(*msgr.Stream) ([]byte, error){
			func(s *msgr.Stream) ([]byte, error) { return io.ReadAll(s) },
			readInto(pooled),
			readInto(chunkpool.Lend(make([]byte, 70_001), nil)),
		} {
			s := openStream(t, c, &msgr.Message{})
			source := []io.Reader{bytes.NewReader(data), iotest.HalfReader(bytes.NewReader(data)), iotest.DataErrReader(bytes.NewReader(data))}[i]
			go func() {
				_, _ = io.Copy(s, source)
				_ = s.CloseSend()
			}()
			got, err := read(s)
			require.NoError(t, err)
			require.True(t, bytes.Equal(data, got))
		}
	})
}

func TestStalledStreamsHoldUpNothingElse(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		const stalled = 100
		var written atomic.Int64
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: streaming(func(s *msgr.Stream) error {
			for {
				n, err := s.Write(make([]byte, 32<<10))
				written.Add(int64(n))
				if err != nil {
					return err
				}
			}
		})})
		c := startOn(t, stack, "", msgr.Config{Receive: msgr.Throttle{Bytes: 1 << 20}}).connect(server.addr)
		for range stalled {
			openStream(t, c, &msgr.Message{})
		}
		time.Sleep(time.Second)
		assert.Less(t, written.Load(), int64(1<<20), "all windows come from the one budget")

		_, err := io.CopyN(io.Discard, openStream(t, c, &msgr.Message{}), 8<<20)
		require.NoError(t, err)
		mustEcho(t, c, "a call")
	})
}

func TestAStreamsErrorFollowsItsMessages(t *testing.T) {
	_, c := pairOn(t, tcp.Stack{}, msgr.Config{Dispatcher: streaming(func(s *msgr.Stream) error {
		_, _ = s.Write([]byte("some"))
		return msgr.CodeDataLoss
	})})
	s := openStream(t, c, &msgr.Message{})
	got, err := io.ReadAll(s)
	assert.Equal(t, "some", string(got))
	assert.ErrorIs(t, err, msgr.CodeDataLoss)
	assert.ErrorIs(t, s.Send(&msgr.Message{}), msgr.CodeDataLoss)
	_, err = s.Finish()
	assert.ErrorIs(t, err, msgr.CodeDataLoss)
}

func TestAnUploadThatIsCutShortNeverLooksWhole(t *testing.T) {
	for name, end := range map[string]func(c *msgr.Conn, s *msgr.Stream, cancel func()){
		"cancel":    func(_ *msgr.Conn, _ *msgr.Stream, cancel func()) { cancel() },
		"deadline":  func(*msgr.Conn, *msgr.Stream, func()) { time.Sleep(time.Hour) },
		"Close":     func(_ *msgr.Conn, s *msgr.Stream, _ func()) { _ = s.Close() },
		"conn ends": func(c *msgr.Conn, _ *msgr.Stream, _ func()) { c.MarkDown() },
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
				copied := make(chan error, 1)
				_, c := pairOn(t, stack, msgr.Config{Dispatcher: streaming(func(s *msgr.Stream) error {
					_, err := io.Copy(io.Discard, s)
					copied <- err
					return err
				})})
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				s, err := c.OpenStream(ctx, &msgr.Message{})
				require.NoError(t, err)
				_, err = s.Write(make([]byte, 1<<20))
				require.NoError(t, err)
				end(c, s, cancel)
				_, err = s.Finish()
				assert.Error(t, err)
				assert.Error(t, <-copied)
			})
		})
	}
}

func TestASourceWhoseErrorWrapsEOFFailsItsUpload(t *testing.T) {
	_, c := pairOn(t, tcp.Stack{}, msgr.Config{Dispatcher: streaming(echoMessages)})
	broken := fmt.Errorf("read the disk: %w", io.EOF)
	n, err := io.Copy(openStream(t, c, &msgr.Message{}), struct{ io.Reader }{io.MultiReader(bytes.NewReader(make([]byte, 10)), iotest.ErrReader(broken))})
	assert.EqualValues(t, 10, n)
	assert.Equal(t, broken, err)
}

func TestAStreamThatDidNotRunHasConsumedNothing(t *testing.T) {
	_, c := pairOn(t, tcp.Stack{}, msgr.Config{})
	source := bytes.NewReader(make([]byte, 100))
	n, err := io.Copy(openStream(t, c, &msgr.Message{}), source)
	assert.ErrorIs(t, err, msgr.ErrNotRun)
	assert.Zero(t, n)
	assert.Equal(t, 100, source.Len())
}

func TestAStreamsMessagesHaveALimitAndItsWritesNone(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		_, c := pairOn(t, stack, msgr.Config{Dispatcher: streaming(echoMessages), MaxMessageSize: 2000, Pool: newPool(t, chunkpool.Config{})})
		s := openStream(t, c, &msgr.Message{})
		assert.ErrorIs(t, s.Send(&msgr.Message{Data: make([]byte, 2001)}), msgr.ErrTooLarge)
		_, err := s.Write(make([]byte, 10_000))
		require.NoError(t, err)

	})
}

func TestHugeNumbersOfStreamsAreHeldUpToTheLimit(t *testing.T) {
	if testenv.Race() || testenv.IsEmulated() {
		t.Skip("skipped: it takes too long here")
	}
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		server, c := pairOn(t, stack, msgr.Config{Dispatcher: streaming(echoMessages), Pool: newPool(t, chunkpool.Config{})})
		var last *msgr.Stream
		for range msgr.MaxStreams {
			last = openStream(t, c, &msgr.Message{})
		}
		time.Sleep(time.Second)
		assert.Equal(t, msgr.MaxStreams, server.Stats().Serving)
		mustEcho(t, c, "a call")
		_, err := c.OpenStream(t.Context(), &msgr.Message{})
		assert.ErrorIs(t, err, msgr.CodeResourceExhausted)
		assert.ErrorIs(t, err, msgr.ErrNotRun)

		require.NoError(t, last.Close())
		synctest.Wait()
		exchangeShapes(t, c, 3, 10)
	})
}

func TestShutdownLetsAStreamFinish(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		server, c := pairOn(t, stack, msgr.Config{Dispatcher: streaming(func(s *msgr.Stream) error {
			_, err := io.Copy(io.Discard, s)
			return err
		})})
		s := openStream(t, c, &msgr.Message{})
		synctest.Wait()
		shutDown := inBackground(func() error { return server.Shutdown(patient(t)) })
		closed := inBackground(func() error { return c.Close(patient(t)) })
		time.Sleep(time.Second)
		_, err := s.Write(make([]byte, 1<<20))
		require.NoError(t, err)
		reply, err := s.Finish()
		require.NoError(t, err)
		reply.Release()
		assert.NoError(t, <-shutDown)
		assert.NoError(t, <-closed)
	})
}

func TestCloseEndsASendThatWaitsForTheConn(t *testing.T) {
	server := start(t, msgr.Config{Dispatcher: streaming(echoMessages), Policy: msgr.StatefulServer})
	proxy := testproxy.Start(t, server.addr, testproxy.Config{})
	c := start(t, msgr.Config{Policy: msgr.LosslessClient, ConnSend: msgr.Throttle{Messages: 1}}).connect(proxy.Addr().String())
	s := openStream(t, c, &msgr.Message{})
	require.NoError(t, s.Send(&msgr.Message{}))
	m, err := s.Receive()
	require.NoError(t, err)
	m.Release()
	proxy.Stall()
	sent := inBackground(func() error {
		for {
			if err := s.Send(&msgr.Message{}); err != nil {
				return err
			}
		}
	})
	eventually(t, func() bool { return anyGoroutineIn("(*loan).await") })
	require.NoError(t, s.Close())
	assert.ErrorIs(t, testenv.Receive(t, sent), context.Canceled)
}

func TestAReaderMayAskBeforeItsRequestHasLeft(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		g := newGate()
		var mux msgr.Mux
		mux.Handle(0, g)
		mux.Handle(1, streaming(func(s *msgr.Stream) error {
			_, err := s.Write(make([]byte, 1<<20))
			return err
		}))
		_, c := pairOn(t, stack, msgr.Config{Dispatcher: &mux, ConnReceive: msgr.Throttle{Messages: 1}})
		require.NoError(t, c.Send(t.Context(), &msgr.Message{}))
		time.AfterFunc(time.Second, func() { close(g.tokens) })
		_, err := openStream(t, c, &msgr.Message{Type: 1}).ReadInto(chunkpool.Lend(make([]byte, 1<<20), nil))
		assert.NoError(t, err)
	})
}

func TestAPeerThatHangsUpIsNotTheEndOfItsStream(t *testing.T) {
	server := start(t, msgr.Config{Dispatcher: streaming(echoMessages)})
	tap := startWiretap(t, server.addr)
	c := start(t, msgr.Config{}).connect(tap.addr)
	s := openStream(t, c, &msgr.Message{})
	require.NoError(t, s.Send(&msgr.Message{}))
	m, err := s.Receive()
	require.NoError(t, err)
	m.Release()
	tap.cut()
	_, err = s.Receive()
	assert.ErrorIs(t, err, msgr.ErrReset)
	assert.NotErrorIs(t, err, io.EOF)
	assert.Equal(t, msgr.CodeUnavailable, msgr.CodeOf(err))
	assert.ErrorIs(t, s.CloseSend(), msgr.ErrReset)
	assert.NotErrorIs(t, s.CloseSend(), io.EOF)
}

func TestOnlyAHandlersSuccessEndsADownloadCleanly(t *testing.T) {
	for name, test := range map[string]struct {
		finish func(s *msgr.Stream) error
		want   error
	}{
		"it succeeds":               {func(*msgr.Stream) error { return nil }, nil},
		"it closes, and fails":      {func(s *msgr.Stream) error { return errors.Join(s.Close(), msgr.CodeDataLoss) }, msgr.CodeDataLoss},
		"it half closes, and fails": {func(s *msgr.Stream) error { return errors.Join(s.CloseSend(), msgr.CodeDataLoss) }, msgr.CodeDataLoss},
		"it fails with EOF":         {func(*msgr.Stream) error { return io.EOF }, msgr.CodeUnknown},
		"it gives up in silence":    {func(s *msgr.Stream) error { <-s.Context().Done(); return nil }, context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
				_, c := pairOn(t, stack, msgr.Config{Dispatcher: streaming(func(s *msgr.Stream) error {
					_, err := s.Write([]byte("the first half"))
					return cmp.Or(err, test.finish(s))
				})})
				for range 50 { // The two ends' timers race.
					s, err := c.OpenStream(within(t, time.Second), &msgr.Message{})
					require.NoError(t, err)
					_, err = io.ReadAll(s)
					require.ErrorIs(t, err, test.want)
				}
			})
		})
	}
}

func TestBothEndsMaySendSomeWayBeforeEitherReads(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		_, c := pairOn(t, stack, msgr.Config{Dispatcher: streaming(echoMessages), Pool: newPool(t, chunkpool.Config{})})
		s := openStream(t, c, &msgr.Message{})
		for range 5000 {
			require.NoError(t, s.Send(&msgr.Message{Data: []byte("tiny")}))
		}
		require.NoError(t, s.CloseSend())
		n, err := io.Copy(io.Discard, s)
		require.NoError(t, err)
		assert.EqualValues(t, 5000*len("tiny"), n)
	})
}
