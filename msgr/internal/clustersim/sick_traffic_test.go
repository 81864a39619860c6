package clustersim

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// The services that every host has. The healthy share the first three with the sick.
const (
	typeDisk msgr.MessageType = iota + 1
	typeDownloads
	typeUploads
	// typeSpare is another disk, and typeDeadDisk one whose handlers never return.
	typeSpare
	typeDeadDisk
	// typePoll waits until its caller gives up.
	typePoll
)

// unread is the CompatVersion of a request whose stream nobody reads.
const unread = 1

var errWrongBytes = errors.New("the wrong bytes have arrived")

// service returns the one that a host's load is for.
func (c condition) service(op operation) service {
	s := service{kind: typeDisk, unread: c == unreadStreams}
	switch {
	case c == hungHandlers:
		s.kind = typeDeadDisk
	case op == download:
		s.kind = typeDownloads
	case op == upload:
		s.kind = typeUploads
	}
	return s
}

// A service says who handles a job, and how.
type service struct {
	kind msgr.MessageType
	// unread says that a stream's receiver reads nothing.
	unread bool
}

// streamSlots returns a limit that the sick cannot fill. A handler that reads keeps its slot, and its
// caller may open the next stream before that has ended. Of those that wait to write, four times the limit give theirs up.
func (p *sickPlan) streamSlots(op operation) int {
	sick, probes := 0, 1
	for _, h := range p.hosts {
		if probes += len(h.probes); h.load.op == op {
			sick += h.conns * h.inFlight
		}
	}
	if op == download {
		return max((sick+probes+3)/4, p.slots)
	}
	return 2*sick + probes
}

func (c *sickCluster) services() msgr.Dispatcher {
	var mux msgr.Mux
	serve := msgr.DispatcherFunc(c.serve)
	mux.Handle(typeDisk, msgr.Concurrent(c.slots, serve))
	mux.Handle(typeDownloads, msgr.Concurrent(c.streamSlots(download), serve))
	mux.Handle(typeUploads, msgr.Concurrent(c.streamSlots(upload), serve))
	mux.Handle(typeSpare, msgr.Concurrent(c.slots, serve))
	mux.Handle(typeDeadDisk, msgr.Concurrent(c.slots, msgr.DispatcherFunc(func(_ context.Context, m *msgr.Message) error {
		c.judge.hangs(m)
		<-c.recovered
		return nil
	})))
	mux.Handle(typePoll, msgr.Concurrent(c.slots, msgr.DispatcherFunc(func(ctx context.Context, _ *msgr.Message) error {
		<-ctx.Done()
		return ctx.Err()
	})))
	return &mux
}

// blend is noise with gaps. Each part of it compresses about as well as any other, and not very.
var blend = func() []byte {
	text := bytes.Clone(corpus[corpusHalf:])
	for block := range slices.Chunk(text, kib) {
		clear(block[:kib/4])
	}
	return text
}()

func payload(size int) []byte { return blend[:size] }

// piecesPerStream is how many times a stream carries its job's payload.
const piecesPerStream = 2

func (c *sickCluster) serve(ctx context.Context, m *msgr.Message) error {
	want := payload(int(binary.LittleEndian.Uint32(m.Front)))
	time.Sleep(diskTime)
	switch op := operation(m.Version); {
	case op == read:
		err := m.Reply(ctx, &msgr.Message{Data: want})
		if errors.Is(err, msgr.ErrQueueFull) {
			c.judge.reach(featSlowestFailed)
		}
		return err
	case op == download:
		return pour(m.Stream(), want, m.CompatVersion == unread)
	case op == upload && m.CompatVersion == unread:
		<-m.Stream().Context().Done()
		return ctx.Err()
	case op == upload:
		return drink(m.Stream(), want)
	case !bytes.Equal(m.Data, want):
		c.judge.fail("a %v has the wrong bytes", op)
		return errWrongBytes
	case op == write:
		return m.Reply(ctx, &msgr.Message{})
	}
	return nil
}

// perform does a job once.
func (c *sickCluster) perform(ctx context.Context, conn *msgr.Conn, j job, s service) error {
	if j.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, j.timeout)
		defer cancel()
	}
	want := payload(j.size)
	m := &msgr.Message{Type: s.kind, Version: uint16(j.op), Priority: j.priority, Front: binary.LittleEndian.AppendUint32(nil, uint32(j.size))}
	switch j.op {
	case download, upload:
		return stream(ctx, conn, m, want, s.unread)
	case post:
		m.Data = want
		if err := conn.Send(ctx, m); err != nil || j.timeout < patience {
			return err
		}
		// A probe must know when its message has arrived. This call stays behind it.
		m.Version, m.Front, m.Data, want = uint16(read), make([]byte, 4), nil, nil
	case write:
		m.Data, want = want, nil
	default:
	}
	reply, err := conn.Call(ctx, m)
	if err != nil {
		return err
	}
	defer reply.Release()
	if !bytes.Equal(reply.Data, want) {
		return errWrongBytes
	}
	return nil
}

func stream(ctx context.Context, conn *msgr.Conn, m *msgr.Message, want []byte, isUnread bool) error {
	if isUnread {
		m.CompatVersion = unread
	}
	s, err := conn.OpenStream(ctx, m)
	if err != nil {
		return err
	}
	defer s.Close()
	switch {
	case operation(m.Version) == upload:
		if err := pour(s, want, isUnread); err != nil {
			return err
		}
		_, err = s.Finish()
		return err
	case isUnread:
		<-ctx.Done()
		return ctx.Err()
	}
	return drink(s, want)
}

func pour(s *msgr.Stream, piece []byte, endless bool) (err error) {
	for i := 0; err == nil && (endless || i < piecesPerStream); i++ {
		_, err = s.Write(piece)
	}
	return err
}

func drink(s *msgr.Stream, piece []byte) error {
	got := 0
	for m, err := range s.All() {
		if err != nil {
			return err
		}
		if !bytes.HasPrefix(piece[got%len(piece):], m.Data) {
			return errWrongBytes
		}
		got += len(m.Data)
	}
	if got != piecesPerStream*len(piece) {
		return io.ErrUnexpectedEOF
	}
	return nil
}
