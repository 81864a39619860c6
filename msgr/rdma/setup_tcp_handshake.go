package rdma

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A handshake is one end of a set-up over TCP: a chain of steps. A step returns nil
// once it has set the next, ErrWouldBlock to be called again when something happens,
// or the error that ends the handshake.
type handshake struct {
	worker    *worker
	tcp       msgr.ConnectedSocket // nil once handed on
	candidate *candidate           // the one being tried, if any

	step func() error // nil once the handshake has ended
	fail func(error)

	in  []byte // of what the step is reading
	out chunkpool.List
}

func (h *handshake) Readable() { h.run() }
func (h *handshake) Writable() { h.run() }

func (h *handshake) run() {
	for h.step != nil {
		if h.out.Len() > 0 {
			// Any other error is left for a read to find, after the peer's last words.
			err := h.tcp.Write(&h.out)
			if errors.Is(err, msgr.ErrWouldBlock) {
				return
			}
		}
		err := h.step()
		if errors.Is(err, msgr.ErrWouldBlock) {
			return
		} else if err != nil {
			h.fail(err)
		}
	}
}

// send sends b, in one write as Ceph needs, and then goes on to next.
func (h *handshake) send(b []byte, next func() error) error {
	h.out.Append(chunkpool.Lend(b, nil))
	h.step = next
	return nil
}

var errHungUp = errors.New("the peer closed the connection during set-up")

// need reads until h.in has n bytes, and never past them.
func (h *handshake) need(n int) error {
	for len(h.in) < n {
		h.in = slices.Grow(h.in, n-len(h.in))
		got, err := h.tcp.Read(h.in[len(h.in):n])
		h.in = h.in[:len(h.in)+got]
		if errors.Is(err, io.EOF) {
			return errHungUp
		} else if err != nil {
			return err
		}
	}
	return nil
}

var errNotRDMA = errors.New("the peer does not speak RDMA")

// readRecord reads a record, which if it opens the handshake may be short. It
// leaves anything else in h.in, and returns errNotRDMA.
func (h *handshake) readRecord(opening bool) (record, error) {
	err := h.need(recordStart)
	if !mayStartRecord(h.in) {
		return record{}, errNotRDMA
	}
	if err == nil {
		err = h.need(recordText)
	}
	if err != nil {
		return record{}, err
	}
	r, err := parseRecord(h.in[:recordText])
	if err == nil && (!opening || !r.short()) {
		err = h.need(recordSize)
	}
	if err == nil {
		h.in = h.in[:0]
	}
	return r, err
}

func (h *handshake) readMessage() (message, error) {
	if err := h.need(2); err != nil {
		return message{}, err
	}
	length := int(le.Uint16(h.in))
	if length > maxMessage {
		return message{}, fmt.Errorf("the peer's set-up message claims %d bytes, and the most is %d", length, maxMessage)
	}
	if err := h.need(2 + length); err != nil {
		return message{}, err
	}
	body := h.in[2:]
	h.in = h.in[:0]
	return parseMessage(body)
}

// await parks the handshake until the candidate reports to the function returned.
// It then goes on with next, or with failed if there was an error.
func (h *handshake) await(next func() error, failed func(error) error) func(error) {
	h.step = func() error { return msgr.ErrWouldBlock }
	return func(err error) {
		h.step = next
		if err != nil {
			h.step = func() error {
				h.dropCandidate()
				return failed(err)
			}
		}
		h.run()
	}
}

// try replaces the candidate with a new one, and awaits its queue pair.
func (h *handshake) try(b blueprint, next func() error, failed func(error) error) error {
	h.dropCandidate()
	info := h.tcp.Info()
	b.local, b.remote = info.Local, info.Remote
	h.candidate = h.worker.newCandidate(b, h.await(next, failed))
	return nil
}

// connect connects the candidate to the queue pair that the peer has offered, and
// awaits that.
func (h *handshake) connect(offer message, next func() error, failed func(error) error) error {
	peer, err := offer.endpoint()
	if err != nil {
		return failed(err)
	}
	return h.connectTo(peer, min(offer.MTU, h.candidate.local().mtu), offer.Terms.Reads, next, failed)
}

func (h *handshake) connectTo(peer verbs.Endpoint, mtu, reads int, next func() error, failed func(error) error) error {
	route := h.worker.network.route(peer, mtu, min(reads, h.candidate.local().Reads))
	h.candidate.connect(func(qp verbs.QP) error { return qp.Connect(route) }, h.await(next, failed))
	return nil
}

// answerCeph starts the traffic with a Ceph peer, and tells it that we are connected.
func (h *handshake) answerCeph(peer record, next func() error) error {
	h.candidate.start(terms{}, func(error) {})
	return h.send(record{Endpoint: h.candidate.local().Endpoint, peerQP: peer.QP}.encode(), next)
}

func (h *handshake) dropCandidate() {
	h.candidate.abort()
	h.candidate = nil
}

// establish ends the handshake, and returns the candidate's socket, tethered.
func (h *handshake) establish(fallback string) *socket {
	c := h.candidate
	h.candidate = nil
	tether := &tcpTether{ConnectedSocket: h.surrender()}
	tether.SetHandler(tether)
	tether.socket = c.establish(tether, fallback)
	return tether.socket
}

// surrender ends the handshake, and returns its connection.
func (h *handshake) surrender() (tcp msgr.ConnectedSocket) {
	tcp, h.tcp = h.tcp, nil
	h.end()
	return tcp
}

// end frees whatever has not been handed on.
func (h *handshake) end() {
	h.step = nil
	h.out.Reset()
	h.dropCandidate()
	if h.tcp != nil {
		h.tcp.Close()
		h.tcp = nil
	}
}
