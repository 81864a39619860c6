package netconn

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// networkName is in errors. Addresses are *net.TCPAddr on every stack,
// since that is what programs expect to find.
const networkName = "msgr"

// A Conn is a [net.Conn] that can also be half closed.
type Conn struct {
	network       *Network
	loop          *eventloop.Loop
	info          msgr.SocketInfo
	dialled       chan error
	closed        atomic.Bool
	input, output direction

	// The rest belongs to the loop.
	socket msgr.ConnectedSocket
	writer writer
}

func (n *Network) newConn(loop *eventloop.Loop) *Conn {
	c := &Conn{network: n, loop: loop}
	c.input.init(c, c.readSome, func() {})
	c.writer.conn = c
	c.output.init(c, c.writer.write, c.writer.writeEnded)
	return c
}

func (c *Conn) connect(ctx context.Context, target msgr.DialTarget) error {
	c.loop.Post(func() {
		if !c.closed.Load() {
			c.socket = c.network.network.Dial(c.loop, target, handler{c})
		}
	})
	select {
	case err := <-c.dialled:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Conn) endDial(err error) {
	select {
	case c.dialled <- err:
		c.loop.Readied()
	default:
	}
}

// handler keeps the socket's callbacks out of Conn's methods.
type handler struct{ *Conn }

func (h handler) Connected(err error) {
	h.info = h.socket.Info()
	h.endDial(err)
}

func (h handler) Writable() { h.writer.resume() }

func (h handler) Readable() {
	if h.writer.linger != nil {
		h.writer.discardInput()
	} else {
		h.input.advance()
	}
}

// Read implements [net.Conn].
func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.input.do(p)
	if errors.Is(err, io.EOF) {
		return n, io.EOF
	}
	return n, c.opError("read", err)
}

func (c *Conn) readSome(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	return c.socket.Read(p)
}

// Write implements [net.Conn]. It returns once a copy of p is on its way, or
// buffered. After a time-out the count is exact, so the rest can be written later.
func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.output.do(p)
	return n, c.opError("write", err)
}

// CloseWrite ends our stream, after any Write in progress. Reading goes on.
func (c *Conn) CloseWrite() error {
	c.output.turn.Lock()
	defer c.output.turn.Unlock()
	err := net.ErrClosed
	_ = c.loop.Do(func() { // A stopped loop has only closed conns.
		if !c.closed.Load() {
			err = c.writer.closeWrite()
		}
	})
	return c.opError("close", err)
}

// Close implements [net.Conn]. What has been written is still delivered, if the
// peer reads it soon.
func (c *Conn) Close() error {
	if c.closed.Swap(true) {
		return &net.OpError{Op: "close", Net: networkName, Err: net.ErrClosed}
	}
	defer c.network.leave(c)
	err := c.loop.Do(func() {
		c.input.advance()
		c.output.advance()
		c.endDial(net.ErrClosed)
		c.writer.close()
	})
	// A call that is on its way to the loop needs the loop to answer it.
	c.input.waitIdle()
	c.output.waitIdle()
	return err
}

// Info describes the socket: which stack and provider carry it.
func (c *Conn) Info() msgr.SocketInfo { return c.info }

// LocalAddr implements [net.Conn]. It returns a [*net.TCPAddr] on every stack.
func (c *Conn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.info.Local) }

// RemoteAddr implements [net.Conn]. It returns a [*net.TCPAddr] on every stack.
func (c *Conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.info.Remote) }

// SetDeadline implements [net.Conn].
func (c *Conn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}

// SetReadDeadline implements [net.Conn].
func (c *Conn) SetReadDeadline(t time.Time) error { return c.opError("set", c.input.setDeadline(t)) }

// SetWriteDeadline implements [net.Conn].
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.opError("set", c.output.setDeadline(t)) }

func (c *Conn) opError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: networkName, Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}
