package clustersim

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// openStream is the caller's end of a stream.
func (c *cluster) openStream(ctx context.Context, p *process, conn *msgr.Conn, l *letter) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	m := c.message(p, l)
	s, err := conn.OpenStream(ctx, m)
	takeBack(m)
	if err != nil {
		c.judge.called(l, nil, err)
		return
	}
	var sender sync.WaitGroup
	var sent int
	sender.Go(func() {
		up := &l.stream.up
		if l.stream.cutShort {
			up = up.half()
		}
		sent, _ = feed(s, up, !l.stream.cutShort)
		if l.stream.cutShort {
			cancel()
			_ = s.CloseSend() // The handler's reader judges what comes of it.
		}
	})
	_ = c.drain(s, l, &l.stream.down) // Finish returns the same error.
	sender.Wait()
	reply, err := s.Finish()
	c.judge.called(l, reply, err)
	c.judge.streamEnded(l, sent, err)
	if err == nil {
		reply.Release()
	}
}

// serveStream is the handler's end.
func (c *cluster) serveStream(m *msgr.Message, l *letter) error {
	s := m.Stream()
	ctx, stop := context.WithCancel(context.Background())
	var guard sync.WaitGroup
	guard.Go(func() { c.failIfOrphaned(ctx, m, l) })
	defer guard.Wait()
	defer stop()

	if l.stream.breaksOff || l.stream.overruns {
		defer s.Close()
		_, err := feed(s, l.stream.down.half(), false)
		if l.stream.breaksOff {
			return err
		}
		<-s.Context().Done()
		c.judge.reach(featOverran)
		return nil
	}

	var sender sync.WaitGroup
	var sendErr, readErr error
	sender.Go(func() { _, sendErr = feed(s, &l.stream.down, l.stream.halfCloses) })
	if !l.stream.deaf {
		readErr = c.drain(s, l, &l.stream.up)
	}
	sender.Wait()
	return errors.Join(sendErr, readErr)
}

// failIfOrphaned ends a stream whose caller has lost its session. The handler's conn may not
// learn of that until the session expires.
func (c *cluster) failIfOrphaned(ctx context.Context, m *msgr.Message, l *letter) {
	for sleep(ctx, 2*promptly) == nil {
		if c.judge.isOrphaned(l) {
			m.Fail(msgr.CodeAborted)
			return
		}
	}
}

// feed sends a flow, and returns how many of its pieces have gone.
func feed(s *msgr.Stream, f *flow, halfClose bool) (sent int, err error) {
	for _, piece := range f.pieces {
		m := piece.message()
		switch {
		case !f.written:
			err = s.Send(m)
		case len(m.Data) > 0:
			_, err = s.Write(m.Data)
		default:
			continue
		}
		takeBack(m)
		if err != nil {
			return sent, err
		}
		sent++
	}
	if halfClose {
		err = s.CloseSend()
	}
	return sent, err
}

// drain reads a flow, and returns nil at its clean end.
func (c *cluster) drain(s *msgr.Stream, l *letter, f *flow) (err error) {
	_ = sleep(s.Context(), f.pause) // The reads find out too.
	reader := c.judge.newReader(l, f)
	for err == nil {
		err = c.readOnce(s, reader)
	}
	// A call's error may wrap the EOF of a socket.
	if err == io.EOF || err == io.ErrUnexpectedEOF { //nolint:errorlint // As above.
		reader.reachedEOF()
		return nil
	}
	return err
}

func (c *cluster) readOnce(s *msgr.Stream, r *reader) (err error) {
	if r.flow.reading == byReceive {
		m, err := s.Receive()
		if err == nil {
			r.received(m)
			m.Release()
		}
		return err
	}
	buffer, n := make([]byte, r.flow.buffer), 0
	if r.flow.reading == byRead {
		n, err = s.Read(buffer)
	} else {
		place := c.lend(buffer, nil)
		n, err = s.ReadInto(place)
		place.Release()
	}
	r.read(buffer[:n])
	c.judge.watch(r.letter, buffer)
	return err
}
