package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// Dial examines this host, the one that called [Listen] at addr, and the network
// between them. Device is as for [Examine]. Progress, unless it is nil, hears of
// each trial as it ends. A trial that passes takes seconds, and one that fails up
// to a minute more.
//
// Whatever is wrong with RDMA is in the report. An error means that the listener
// could not be reached or went away, or that ctx ended.
func Dial(ctx context.Context, addr, device string, progress func(Trial)) (_ PairReport, err error) {
	m, err := msgr.New(tcp.Stack{}, controlConfig())
	if err != nil {
		return PairReport{}, err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	control, err := m.Connect(addr)
	if err != nil {
		return PairReport{}, err
	}
	theirs, err := call[introduction](ctx, control, callIntroduce, struct{}{})
	if err != nil {
		return PairReport{}, fmt.Errorf("no doctor answers at %s: %w", addr, err)
	}
	ours := introduce(ctx, device)
	dialledName, _, _ := net.SplitHostPort(addr) // Ceph's notation has no names.
	d := dialler{control: control, redactor: newRedactor(ours.Name, theirs.Name, dialledName), progress: progress}

	for _, r := range d.routes(ours, theirs) {
		if err := d.tryRoute(ctx, r); err != nil {
			return PairReport{}, err
		}
	}
	report := PairReport{Dialler: ours.Host, Listener: theirs.Host, Trials: append([]Trial{}, d.trials...)}
	report.Findings = explain(report.Trials, ours.Findings, theirs.Findings)
	d.redactor.report(&report)

	if _, err := call[struct{}](ctx, control, callConclude, report); err != nil {
		return PairReport{}, fmt.Errorf("the listener did not take the report: %w", err)
	}
	return report, nil
}

// A dialler runs the trials.
type dialler struct {
	control  *msgr.Conn
	redactor redactor
	progress func(Trial)
	trials   []Trial
}

func (d *dialler) routes(ours, theirs introduction) []route {
	offered := theirs.Endpoints[:min(len(theirs.Endpoints), maxEndpoints)]
	socket := d.control.Stats().Socket
	if ours.Boot == theirs.Boot && socket.Local.Addr() == socket.Remote.Addr() {
		return append(planRoutes(ours.Endpoints, offered), route{}) // One host can share memory too.
	}
	// A dial to an address that both hosts have would never leave this one.
	own := hostLinks()
	offered = slices.DeleteFunc(offered, func(e endpoint) bool { return own.have(e.Prefix.Addr()) })
	return planRoutes(ours.Endpoints, offered)
}

// tryRoute adds a trial for each of the route's set-ups.
func (d *dialler) tryRoute(ctx context.Context, r route) error {
	unreachable := d.reach(ctx, r)
	for _, setup := range r.setups() {
		t := Trial{
			Provider: r.from.provider(), Setup: setup, From: r.from.End, To: r.to.End,
			IPv6: r.to.addr(d.control.Stats().Socket.Remote).Is6(), Routed: r.routed(), Failure: unreachable,
		}
		if unreachable == nil {
			t.Figures, t.Failure = d.try(ctx, r, setup)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := d.control.Err(); err != nil {
			return fmt.Errorf("the listener went away: %w", err)
		}
		d.redactor.trial(&t)
		d.trials = append(d.trials, t)
		if d.progress != nil {
			d.progress(t)
		}
	}
	return nil
}

func (d *dialler) reach(ctx context.Context, r route) *Failure {
	return attempt(ctx, stepReach, func(ctx context.Context) error {
		t, err := d.open(ctx, r, "")
		if err != nil {
			return err
		}
		return errors.Join(t.connect(ctx), t.messenger.Close())
	})
}

func (d *dialler) try(ctx context.Context, r route, setup rdma.Setup) (Figures, *Failure) {
	var t *tester
	failure := attempt(ctx, stepListen, func(ctx context.Context) (err error) {
		t, err = d.open(ctx, r, setup)
		return err
	})
	if failure != nil {
		return Figures{}, failure
	}
	defer t.messenger.Close()
	return t.run(ctx)
}

// open has the listener listen on a route, and starts a messenger to dial it. The
// empty set-up means plain TCP.
func (d *dialler) open(ctx context.Context, r route, setup rdma.Setup) (*tester, error) {
	port, err := call[uint16](ctx, d.control, callOpen, opening{r.to, setup})
	if err != nil {
		return nil, fmt.Errorf("at the listener: %w", err)
	}
	config, remote := trialConfig(), d.control.Stats().Socket.Remote
	if r.hasAddresses() {
		config.Source = r.from.Prefix.Addr()
	}
	m, err := msgr.New(opening{r.from, setup}.stack(), config)
	if err != nil {
		return nil, fmt.Errorf("at the dialler: %w", err)
	}
	return &tester{messenger: m, target: netip.AddrPortFrom(r.to.addr(remote), port)}, nil
}
