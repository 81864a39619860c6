package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// A Listener is the end of an examination between two hosts that waits. It serves
// the first doctor that dials it, whoever that is.
type Listener struct {
	control *msgr.Messenger
	addr    netip.AddrPort
	device  string
	left    chan error // gets why the dialler's conn ended

	mu        sync.Mutex
	dialler   *msgr.Conn
	endpoints []endpoint
	responder *msgr.Messenger // for the trial in progress
	report    *PairReport
}

// Listen waits on addr, a TCP "host:port", for another host to [Dial]. Trials use
// the next port up if it is free, on the address of each RDMA port. Device is as
// for [Examine].
func Listen(addr, device string) (_ *Listener, err error) {
	l := &Listener{device: device, left: make(chan error, 1)}
	var mux msgr.Mux
	mux.Handle(callIntroduce, answer(l.introduce))
	mux.Handle(callOpen, answer(l.open))
	mux.Handle(callConclude, answer(l.conclude))
	config := controlConfig()
	config.Dispatcher, config.OnEvent = &mux, l.watch

	if l.control, err = msgr.New(tcp.Stack{}, config); err != nil {
		return nil, err
	}
	if l.addr, err = l.control.Listen(addr); err != nil {
		return nil, errors.Join(err, l.control.Close())
	}
	return l, nil
}

// Addr returns the address that l is bound to.
func (l *Listener) Addr() netip.AddrPort { return l.addr }

// Serve returns the dialler's report when it has finished, or an error if it goes
// away or ctx ends first.
func (l *Listener) Serve(ctx context.Context) (PairReport, error) {
	select {
	case <-ctx.Done():
		return PairReport{}, ctx.Err()
	case cause := <-l.left:
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.report == nil {
			return PairReport{}, fmt.Errorf("the dialler left before it had finished: %w", cause)
		}
		return *l.report, nil
	}
}

// Close stops listening, and frees everything.
func (l *Listener) Close() error {
	err := l.control.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(err, l.closeResponderLocked())
}

func (l *Listener) watch(event msgr.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if event.Kind == msgr.EventReset && event.Conn == l.dialler {
		l.left <- event.Err
	}
}

var errTaken = errors.New("this doctor is serving another dialler")

func (l *Listener) introduce(ctx context.Context, conn *msgr.Conn, _ struct{}) (introduction, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dialler != nil {
		return introduction{}, errTaken
	}
	own := introduce(ctx, l.device)
	l.dialler, l.endpoints = conn, own.Endpoints
	return own, nil
}

func (l *Listener) open(_ context.Context, conn *msgr.Conn, o opening) (port uint16, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case conn != l.dialler:
		return 0, errTaken
	case o.Endpoint != (endpoint{}) && !slices.Contains(l.endpoints, o.Endpoint):
		return 0, errors.New("this doctor did not offer that port")
	}
	if err := l.closeResponderLocked(); err != nil {
		return 0, err
	}

	config := trialConfig()
	config.Dispatcher = msgr.Fast(msgr.DispatcherFunc(respond))
	if l.responder, err = msgr.New(o.stack(), config); err != nil {
		return 0, err
	}
	// A port that is known beforehand can be opened in a firewall.
	host := o.Endpoint.addr(conn.Stats().Socket.Local)
	bound, err := l.responder.Listen(netip.AddrPortFrom(host, l.addr.Port()+1).String())
	if errors.Is(err, syscall.EADDRINUSE) {
		bound, err = l.responder.Listen(netip.AddrPortFrom(host, 0).String())
	}
	return bound.Port(), err
}

func (l *Listener) conclude(_ context.Context, conn *msgr.Conn, report PairReport) (struct{}, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if conn != l.dialler {
		return struct{}{}, errTaken
	}
	l.report = &report
	return struct{}{}, nil
}

func (l *Listener) closeResponderLocked() error {
	responder := l.responder
	if responder == nil {
		return nil
	}
	l.responder = nil
	return responder.Close()
}
