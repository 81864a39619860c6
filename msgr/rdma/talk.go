package rdma

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A talk is one end of an exchange: a chain of steps on a TCP connection. A step
// returns nil once it has set the next, ErrWouldBlock to be called again when
// something happens, or the error that ends the talk.
type talk struct {
	worker *worker
	tcp    msgr.ConnectedSocket // nil once handed on
	socket *socket              // the one being tried, if any
	timer  *eventloop.Timer

	step func() error // nil once the talk has ended
	fail func(error)

	in  []byte // of what the step is reading
	out chunkpool.List
}

func (t *talk) Readable() { t.run() }
func (t *talk) Writable() { t.run() }

func (t *talk) run() {
	for t.step != nil {
		// Any other error is left for a read to find, after the peer's last words.
		if t.out.Len() > 0 && errors.Is(t.tcp.Write(&t.out), msgr.ErrWouldBlock) {
			return
		}
		if err := t.step(); errors.Is(err, msgr.ErrWouldBlock) {
			return
		} else if err != nil {
			t.fail(err)
		}
	}
}

// send sends b, in one write as Ceph needs, and then goes on to next.
func (t *talk) send(b []byte, next func() error) error {
	t.out.Append(chunkpool.Lend(b, nil))
	t.step = next
	return nil
}

var errHungUp = errors.New("the peer closed the connection during set-up")

// need reads until t.in has n bytes, and never past them.
func (t *talk) need(n int) error {
	for len(t.in) < n {
		t.in = slices.Grow(t.in, n-len(t.in))
		got, err := t.tcp.Read(t.in[len(t.in):n])
		t.in = t.in[:len(t.in)+got]
		if errors.Is(err, io.EOF) {
			return errHungUp
		} else if err != nil {
			return err
		}
	}
	return nil
}

var errNotRDMA = errors.New("the peer does not speak RDMA")

// readRecord reads a record, which if it opens the exchange may be short. It
// leaves anything else in t.in, and returns errNotRDMA.
func (t *talk) readRecord(opening bool) (record, error) {
	err := t.need(recordStart)
	if !mayStartRecord(t.in) {
		return record{}, errNotRDMA
	}
	if err == nil {
		err = t.need(recordText)
	}
	if err != nil {
		return record{}, err
	}
	r, err := parseRecord(t.in[:recordText])
	if err == nil && (!opening || !r.short()) {
		err = t.need(recordSize)
	}
	if err == nil {
		t.in = t.in[:0]
	}
	return r, err
}

func (t *talk) readMessage() (message, error) {
	if err := t.need(2); err != nil {
		return message{}, err
	}
	length := int(le.Uint16(t.in))
	if length > maxMessage {
		return message{}, fmt.Errorf("the peer's set-up message claims %d bytes, and the most is %d", length, maxMessage)
	}
	if err := t.need(2 + length); err != nil {
		return message{}, err
	}
	body := t.in[2:]
	t.in = t.in[:0]
	return parseMessage(body)
}

// try replaces the socket being tried with a new one.
func (t *talk) try(b blueprint) (err error) {
	// The old one goes last, so that the queue stays.
	old := t.socket
	t.socket = nil
	if old != nil {
		defer old.Abort()
	}
	info := t.tcp.Info()
	b.local, b.remote = info.Local, info.Remote
	if b.port, err = t.worker.network.findPort(b.provider, b.local.Addr()); err == nil {
		t.socket, err = t.worker.newSocket(b)
	}
	return err
}

// established ends the talk, and returns the socket, tethered.
func (t *talk) established(why string) *socket {
	s, tether := t.socket, tcpTether{t.tcp, t.socket}
	t.socket, t.tcp = nil, nil
	t.end()
	tether.SetHandler(tether)
	s.establish(tether, why)
	return s
}

// surrender ends the talk, and returns its connection.
func (t *talk) surrender() (tcp msgr.ConnectedSocket) {
	tcp, t.tcp = t.tcp, nil
	t.end()
	return tcp
}

// end frees whatever has not been handed on.
func (t *talk) end() {
	t.step = nil
	t.timer.Stop()
	t.out.Reset()
	if t.socket != nil {
		t.socket.Abort()
	}
	if t.tcp != nil {
		t.tcp.Close()
	}
	t.socket, t.tcp = nil, nil
}
