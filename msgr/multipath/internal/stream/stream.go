package stream

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

// Delay is how long an ack waits for a frame to ride on, and how long bytes
// stay on a link for a reader who may yet come for them.
const Delay = 2 * time.Millisecond

var (
	errClosed     = fmt.Errorf("multipath: %w", net.ErrClosed)
	errWriteEnded = fmt.Errorf("multipath: write after CloseWrite: %w", syscall.EPIPE)
	errPeerClosed = fmt.Errorf("multipath: the peer closed the socket: %w", syscall.EPIPE)
	errPeerReset  = fmt.Errorf("multipath: the peer aborted the socket: %w", syscall.ECONNRESET)

	// ErrEnded is the cause given for the paths of a stream that is over.
	ErrEnded = errors.New("the socket has ended")
)

// A Link is the part of a [msgr.ConnectedSocket] that a stream uses.
type Link interface {
	Read(p []byte) (int, error)
	ReadInto(dst *chunkpool.List) error
	ReadBulk(dst chunkpool.Buf) (filled int, err error)
	Write(src *chunkpool.List) error
}

// A Driver connects a stream to the world. The stream may call it from within
// any of its own methods, so the driver must not call back from there.
type Driver interface {
	// Now returns the time since any fixed moment.
	Now() time.Duration
	// Wake asks for a call to Flush once the work in hand is done.
	Wake()
	// Delay asks for one call to Expire, after Delay.
	Delay()
	// Rouse asks for the next Tick to come within a heartbeat interval.
	Rouse()
	// Stalled says that a path has stalled, or is moving again.
	Stalled(slot frame.Slot, stalled bool)
	// Dropped says that the stream has finished with a path's link, which the
	// driver must abort.
	Dropped(slot frame.Slot, cause error)
}

// Config is a stream's settings. Every field is required.
type Config struct {
	Window    int           // bounds the unacknowledged bytes, and the unread
	Heartbeat time.Duration // the time between ticks while there is traffic
	MaxMisses int           // heartbeats missed in a row that close a path
	FirstTrip time.Duration // stands in for a round trip that is not yet measured
}

// A Stream is one end of a multipath socket. Its parts are:
//
//	Write --> sender --> chooser --> a path's outlet --> link
//
//	Read <--- reader <-- receiver <-- a path's intake <-- link
//	                        ^---- reorder <---'
//
// The heartbeat judges each path's health. The store has the memory for bytes that must
// wait, and scarcity keeps the peer's frames coming when there is none.
type Stream struct {
	config Config
	driver Driver
	memory Memory

	paths     pathSet
	chooser   chooser
	sender    sender
	receiver  receiver
	reader    reader
	reorder   reorder
	store     store
	scarcity  scarcity
	heartbeat heartbeat

	settings  frame.Settings
	announces bool // the settings are ours

	settling bool // a Settle is coming
	delayed  bool // an Expire is coming
	closed   bool // the owner has finished, and what arrives is dropped
	parting  bool // only Close remains to be said
	over     bool
}

// New returns a stream with no paths. Its driver owes it a first Tick.
func New(config Config, driver Driver, memory Memory) *Stream {
	s := &Stream{config: config, driver: driver, memory: memory}
	s.paths.stream, s.chooser.stream, s.sender.stream, s.receiver.stream, s.reader.stream = s, s, s, s, s
	s.reorder.stream, s.store.stream, s.scarcity.stream, s.heartbeat.stream = s, s, s, s
	return s
}

// SetMemory moves the stream to another loop's memory.
func (s *Stream) SetMemory(memory Memory) { s.memory = memory }

// Settings returns the dialler's settings, as far as they are known.
func (s *Stream) Settings() frame.Settings { return s.settings }

// Announce sets the policy and the paths in use, for both ends. Only the
// dialler calls it.
func (s *Stream) Announce(policy frame.Policy, slots frame.Slots) {
	s.announces = true
	s.settings = frame.Settings{Serial: s.settings.Serial + 1, Slots: slots, Policy: policy}
	s.paths.tellAll(frame.Announce)
}

// adopt takes in the dialler's announcement.
func (s *Stream) adopt(value uint64) error {
	if s.announces {
		return fmt.Errorf("%w: settings from the listener", frame.ErrMalformed)
	}
	settings, err := frame.ParseSettings(value)
	if err == nil && settings.Serial > s.settings.Serial {
		s.settings = settings
		s.driver.Wake()
	}
	return err
}

// Flush sends what is due, and says what the owner should be told.
func (s *Stream) Flush() (readable, writable bool) {
	s.settling = false
	s.sender.retire()
	if s.closed && s.sender.endSeen {
		s.part()
	}
	for _, p := range s.paths.up {
		p.out.sendDue()
	}
	s.sender.resend()
	readable, s.reader.news = s.reader.news, false
	return readable, s.sender.unblock()
}

// Expire does what was put off for Delay.
func (s *Stream) Expire() {
	s.delayed = false
	for _, p := range s.paths.up {
		if p.in.held {
			p.in.spill()
		}
		if p.in.received != p.out.reported {
			p.out.tell(frame.Ack)
		}
	}
}

func (s *Stream) delay() {
	if !s.delayed {
		s.delayed = true
		s.driver.Delay()
	}
}

// Close gives up reading. The stream goes on until the peer has all that was
// written, and then parts.
func (s *Stream) Close() {
	_ = s.CloseWrite() // If it has failed, there is nothing left to deliver.
	s.closed, s.reader.err, s.sender.err = true, errClosed, errClosed
	s.receiver.unread.Reset()
	s.store.account()
	if s.over {
		s.reader.unpost()
	}
	s.driver.Wake()
}

// Abort is Close that parts at once.
func (s *Stream) Abort() {
	s.part()
	s.sender.err = errClosed
	s.Close()
}

// part tells the peer that we have gone. The peer closes the links: if we did,
// a frame of its own that crossed ours could reset them, and ours with it.
func (s *Stream) part() {
	if !s.parting {
		s.parting = true
		s.sender.dropUnacked()
		s.paths.tellAll(frame.Close)
	}
}

// Parting reports whether the stream has nothing left to deliver, and is only
// waiting for the peer to close its links.
func (s *Stream) Parting() bool { return s.parting }

// Over reports whether the stream has no more use for paths.
func (s *Stream) Over() bool { return s.over }

// Fail ends the stream. Bytes that have arrived in order can still be read;
// after Close, the stream holds nothing.
func (s *Stream) Fail(err error) {
	if s.over {
		return
	}
	s.over = true
	for _, p := range s.paths.up {
		p.drop(ErrEnded)
	}
	s.sender.dropUnacked()
	s.reorder.drop()
	s.store.account()
	if s.closed {
		s.reader.unpost()
	} else {
		s.reader.err, s.sender.err = err, err
	}
	s.reader.tell()
}
