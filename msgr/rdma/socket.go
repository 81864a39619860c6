package rdma

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/patience"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

const (
	stackName = "rdma"

	// wantInline is the inline size that we ask a device for.
	wantInline = 1024
	// writeCost is about what a short Write takes, since it makes no system call.
	writeCost = 2 * time.Microsecond
)

// errWait says that what was asked for is on its way, and that the one who asked
// will be woken.
var errWait = errors.New("not ready yet")

// A socket is a byte stream on a queue pair. Set-up makes one through a
// [candidate]. Its parts are:
//
//	Write --> writer --> sends ---------------------------------> queue pair
//	             '-----> exposer: runs, for the peer to READ ------^
//
//	Read <--- inbox <--- dialect <--- receiver <----------------- queue pair
//	             '------ fetcher: READs of the peer's runs <-------'
//
// All of it belongs to the queue's loop, or once a socket has moved, to whoever
// holds the queue's lock.
type socket struct {
	queue  *queue
	counts *counters
	qp     verbs.QP
	number verbs.QPNumber
	serial uint64 // orders the sockets of a device by when they got a queue pair
	port   verbs.Port
	info   msgr.SocketInfo
	calls  *sequence // the control calls on qp

	dialect  dialect
	flow     flow
	receiver receiver
	inbox    inbox
	fetcher  fetcher
	writer   writer
	sends    sendQueue
	exposer  exposer
	life     lifecycle
	home     *home
	marks    marks

	bounceSlots int // that it holds
}

// wireVersion covers what two of our own say in set-up and in sends, and the layout of
// the memory that they share.
const wireVersion = 2

// formatsDiffer marks a listener's refusal, which is only text, as one that no further dial would mend.
const formatsDiffer = "RDMA formats differ"

// refusedWith returns the error for a listener's refusal.
func refusedWith(why string) error {
	if strings.Contains(why, formatsDiffer) {
		return fmt.Errorf("the peer refuses: %w: %s", msgr.ErrIncompatible, strings.TrimPrefix(why, msgr.ErrIncompatible.Error()+": "))
	}
	return errors.New("the peer refuses: " + why)
}

// terms is what each of two of our own tells the other, besides its address.
type terms struct {
	Version int `json:"version"`
	// ChunkSize is the longest send that it can receive.
	ChunkSize int `json:"chunk_size"`
	// Reads is how many READs it can have in progress, and serve. Zero means none.
	Reads int `json:"reads"`
}

func (t terms) check() error {
	if t.Version != wireVersion {
		return fmt.Errorf("%w: the two ends run releases of asyncmsgr whose %s (versions %d and %d): upgrade the older",
			msgr.ErrIncompatible, formatsDiffer, max(t.Version, 1), wireVersion)
	}
	if t.ChunkSize < minChunkSize || t.ChunkSize > maxChunkSize || t.Reads < 0 {
		return fmt.Errorf("the peer's terms are out of range: chunks of %d bytes, %d READs", t.ChunkSize, t.Reads)
	}
	return nil
}

// newSocket returns a socket that has room on a queue, and as yet no queue pair.
func (w *worker) newSocket(d *device, b blueprint) *socket {
	s := &socket{
		counts: &d.counts[w.index], port: b.port, calls: b.calls, home: newHome(w.loop, false),
		info: msgr.SocketInfo{
			Stack: stackName, Provider: string(b.provider), Device: d.name, Local: b.local, Remote: b.remote, WriteCost: writeCost,
		},
	}
	s.dialect = newDialect(s, b)
	needs := s.dialect.needs(d)
	s.flow = needs.flow
	s.receiver = receiver{socket: s, needs: needs}
	s.inbox = inbox{socket: s}
	s.fetcher = fetcher{socket: s}
	s.writer = writer{socket: s, pullUp: w.network.config.PullUp, maxSegments: d.maxSegments}
	s.sends = sendQueue{socket: s, depth: d.sendDepth, headerSize: needs.headerSize}
	s.exposer = exposer{socket: s, windows: windows{socket: s, most: d.windowsPerSocket}}
	s.life = lifecycle{socket: s, requests: d.sendDepth + needs.flow.granted()}
	s.life.teardown, s.life.timeout = w.loop.NewTask(s.life.advance), patience.NewTimer(w.loop, s.life.expire)
	s.queue = w.joinQueue(d, s.life.requests)
	return s
}

// qpConfig describes the queue pair that the socket needs, once its queue is open.
func (s *socket) qpConfig(b blueprint) verbs.QPConfig {
	config := s.queue.config()
	return verbs.QPConfig{
		Port: s.port, Dialler: b.dialler, CM: b.cm,
		SendDepth: s.sends.depth, ReceiveDepth: s.receiver.needs.receiveDepth, SRQ: s.receiver.chooseQueue(),
		Segments: s.writer.maxSegments, Inline: min(max(config.PullUp, runHeaderSize), wantInline),
		RelaxedOrdering: !config.NoRelaxedOrdering,
	}
}

// attach gives the socket its queue pair.
func (s *socket) attach(qp verbs.QP) {
	q := s.queue
	s.qp, s.number, s.serial = qp, qp.Endpoint().QP, q.device.lastSocket.Add(1)
	s.sends.maxInline = qp.MaxInline()
	s.receiver.attach(qp)
	if old := q.sockets[s.number]; old != nil {
		// The number is free again, so the news that its queue pair has been
		// destroyed is on its way. Its last completions must not pass for ours.
		old.life.destroyed()
	}
	q.sockets[s.number] = s
	s.counts.sockets.Add(1)
	switch {
	case q.err != nil:
		s.failf("%w", q.err)
	case q.device.failed.Load():
		s.failf("device %s has failed or been removed", q.device.name)
	}
}

// terms returns our terms.
func (s *socket) terms() terms {
	return terms{Version: wireVersion, ChunkSize: s.receiver.needs.chunkSize, Reads: min(s.queue.device.limits.MaxReads, readDepth)}
}

// start begins the traffic on a queue pair that has been connected.
func (s *socket) start(peer terms) {
	agreed := s.dialect.start(peer)
	s.writer.start(agreed)
	s.fetcher.depth = agreed.Reads
	s.life.started = true
	s.scheduleUpkeep()
}

func (s *socket) Info() msgr.SocketInfo { return s.info }
