package rdma

import (
	"fmt"
	"math"
	"net/netip"

	"github.com/rs/zerolog"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

const (
	stackName = "rdma"

	firstReceives = floorCredits + controlCredits
	// cephReceives is what a Ceph peer gets. It has no credits to adapt by.
	cephReceives = 8
	// wantInline is the inline size that we ask a device for.
	wantInline = 1024
)

// A socket is a byte stream on a queue pair. A way of setting up calls, on the
// worker's loop and in this order:
//
//	worker.newSocket
//	postFirstReceives, before the queue pair is connected
//	start, once it is
//	establish, to make it the user's
//
// or at any point Abort.
type socket struct {
	queue    *queue
	config   *Stack
	counts   *counters
	logger   *zerolog.Logger
	qp       verbs.QP
	number   verbs.QPNumber
	serial   uint64
	receives *receiveQueue
	blueprint
	info msgr.SocketInfo
	peer terms

	sendDepth, maxCredits, maxInline, maxSegments, bulkThreshold int

	seat *seat
	life
	flow flow
	input
	bulk
	output
	sendQueue

	claimedReceives int // posted for this socket, and not completed
	slots           int // of the window

	heard  bool // a send has come from the peer
	gotFIN bool
	deaf   bool // further sends are dropped

	// Its places in the queue's lists, and what the batch in hand has brought.
	unsettled, hungry, queued  bool
	touched, gotInput, gotRoom bool
}

// A blueprint is what set-up knows before there is a queue pair.
type blueprint struct {
	provider      Provider
	port          verbs.Port
	local, remote netip.AddrPort
	dialler       bool
	// ceph says that the peer sends bare chunks, and knows nothing of credits.
	ceph bool
	cm   verbs.CMID
}

// terms is what each of two of our own tells the other, besides its address.
type terms struct {
	// ChunkSize is the longest send that it can receive.
	ChunkSize int `json:"chunk_size"`
	// Reads is how many READs it can have in progress, and serve. Zero means none.
	Reads int `json:"reads"`
}

func (t terms) check() error {
	if t.ChunkSize < minChunkSize || t.ChunkSize > maxChunkSize || t.Reads < 0 {
		return fmt.Errorf("the peer's terms are out of range: chunks of %d bytes, %d READs", t.ChunkSize, t.Reads)
	}
	return nil
}

func (w *worker) newSocket(b blueprint) (*socket, error) {
	n := w.network
	d, err := w.device(b.provider, b.port.Device)
	if err != nil {
		return nil, err
	}
	defer d.release()
	s := &socket{
		config: &n.config, counts: &d.counts[w.index], logger: &n.host.Logger, serial: d.lastSocket.Add(1), blueprint: b,
		info:      msgr.SocketInfo{Stack: stackName, Provider: string(b.provider), Device: d.name, Local: b.local, Remote: b.remote},
		sendDepth: d.sendDepth, maxCredits: d.maxCredits, maxSegments: d.maxSegments, bulkThreshold: math.MaxInt,
		flow: newFlow(),
	}
	s.requests = d.requestsPerSocket()
	if b.ceph {
		s.flow = flow{data: credits{granted: cephReceives}, window: cephReceives, target: cephReceives}
		s.requests = d.sendDepth + cephReceives
	}
	q, err := w.queueFor(d, s.requests)
	if err != nil {
		return nil, err
	}
	q.lock()
	defer q.unlock()
	if err := s.join(q); err != nil {
		if len(q.sockets) == 0 {
			q.close()
		}
		return nil, err
	}
	return s, nil
}

// join makes the socket's queue pair on q.
func (s *socket) join(q *queue) (err error) {
	config := verbs.QPConfig{
		Port: s.port, SendDepth: s.sendDepth, ReceiveDepth: s.maxCredits + controlCredits,
		Segments: s.maxSegments, Inline: min(max(s.config.PullUp, runHeaderSize), wantInline), Dialler: s.dialler, CM: s.cm,
	}
	s.receives = &receiveQueue{queue: q, kind: ownReceive, chunkSize: q.device.chunkSize}
	switch {
	case s.ceph: // Nothing would keep it from emptying a shared queue.
		config.ReceiveDepth, s.receives.chunkSize = cephReceives, s.config.CephBufferSize
	case q.shared != nil:
		config.SRQ, s.receives = q.srq, q.shared
	}
	if s.qp, err = q.cq.CreateQP(config); err != nil {
		return fmt.Errorf("create a queue pair: %w", err)
	}
	if s.receives != q.shared {
		s.receives.receiver = s.qp
	}
	loop := q.worker.loop
	s.queue, s.number, s.maxInline = q, s.qp.Endpoint().QP, s.qp.MaxInline()
	s.seat = newSeat(loop, false)
	s.errand, s.timer = loop.NewTask(s.advance), loop.NewTimer(s.expire)
	q.sockets[s.number] = s
	q.room -= s.requests
	q.counts.sockets.Add(1)
	q.worker.network.sockets.Add(1)
	return nil
}

// terms returns our terms.
func (s *socket) terms() terms {
	return terms{ChunkSize: s.receives.chunkSize, Reads: min(s.queue.device.limits.MaxReads, readDepth)}
}

// start begins the traffic on a queue pair that has been connected. The peer's
// terms must have been checked, and mean nothing if it is Ceph.
//
// Between two of our own the dialler greets and the other end answers, which
// shows that data passes both ways and is the order that iWARP needs. Progress, if
// not nil, runs on the loop when that greeting is heard or the socket fails.
func (s *socket) start(peer terms, progress *eventloop.Task) {
	s.queue.lock()
	defer s.queue.unlock()
	peer.Reads = min(peer.Reads, s.terms().Reads)
	if s.ceph {
		peer = terms{ChunkSize: s.config.CephBufferSize}
	}
	if peer.Reads > 0 {
		s.bulkThreshold = s.queue.device.bulkThreshold
	}
	s.peer, s.progress, s.started = peer, progress, true
	s.owesGreeting = s.owesGreeting || s.dialler
	s.unsettle()
}

// greeted reports whether the peer's greeting has been heard, and if not, whether
// the socket has failed.
func (s *socket) greeted() (bool, error) {
	s.queue.lock()
	defer s.queue.unlock()
	if s.heard {
		return true, nil
	}
	return false, s.cause
}

func (s *socket) tellSetup() {
	if s.progress != nil {
		s.progress.Post()
	}
}

// establish ends set-up. The socket keeps the tether until just before its queue
// pair is destroyed.
func (s *socket) establish(t tether, fallback string) {
	s.queue.lock()
	defer s.queue.unlock()
	s.established, s.progress, s.tether, s.info.Fallback = true, nil, t, fallback
	if s.phase == gone {
		s.cutTether()
	}
	if s.completed.Len() > 0 || s.readErr != nil {
		s.notify()
	}
}

func (s *socket) Info() msgr.SocketInfo { return s.info }

// unblock tells a writer that is waiting to try again.
func (s *socket) unblock() {
	if s.blocked {
		s.blocked = false
		s.seat.tell(writable)
	}
}
