//go:build linux

// Package played makes shared memory stand in for a card, for tests. It keeps to a
// driver's limits, says that its control calls are slow, and notes each of those that
// is made on a loop. It shows that the stack keeps a card's rules, and nothing of how
// a card behaves.
package played

import (
	"bytes"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/drivers"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// ProfileOf returns a driver's limits, as the verbs provider reports them.
func ProfileOf(d drivers.Profile) shm.Profile {
	const plenty = 1 << 30 // Any memlock limit makes shared memory pin, as cards do.
	return shm.Profile{
		MaxSegments: d.MaxSegments, MaxInline: d.MaxInline, MaxReads: min(d.MaxReadsIn, d.MaxReadsOut),
		MaxDepth: d.MaxDepth, MaxCQDepth: d.MaxCQDepth, MaxSRQDepth: d.MaxSRQDepth,
		NoSRQ: d.MaxSRQDepth == 0, RefusesSRQ: d.NoSRQInLibrary,
		NoWindows: !d.ClaimsWindows, RefusesWindows: !d.Windows,
		NoDrainEvent: d.Drained != drivers.DrainedAlways, NoPostsAfterError: d.NoPostsAfterError,
		IWARP: d.Fabric == drivers.IWARP, Memlock: plenty,
	}
}

// A Call is the name of a control call, such as "QP.Connect".
type Call string

// A Card implements [verbs.Provider].
type Card struct {
	*shm.Provider
	before atomic.Pointer[func(Call)]

	mu       sync.Mutex
	onLoops  []Call
	accesses []verbs.Access
}

// New returns a card with the given limits.
func New(profile shm.Profile) *Card { return &Card{Provider: &shm.Provider{Profile: profile}} }

// Before has fn called at the start of each control call, which it may hold up.
func (c *Card) Before(fn func(Call)) { c.before.Store(&fn) }

// CallsOnLoops returns the control calls that have been made on a loop.
func (c *Card) CallsOnLoops() []Call {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.onLoops)
}

// Accesses returns each Access that memory has been registered or exposed with.
func (c *Card) Accesses() []verbs.Access {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.accesses)
}

func note[T comparable](c *Card, list *[]T, item T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Contains(*list, item) {
		*list = append(*list, item)
	}
}

func (c *Card) control(call Call) {
	// A frame's line starts with its function. That of the goroutine's creator does not.
	if bytes.Contains(debug.Stack(), []byte("\ngithub.com/asyncmsgr/asyncmsgr/eventloop.")) {
		note(c, &c.onLoops, call)
	}
	if before := c.before.Load(); before != nil {
		(*before)(call)
	}
}

// Find implements [verbs.Provider].
func (c *Card) Find(selector verbs.Selector) (verbs.Port, error) {
	c.control("Provider.Find")
	return c.Provider.Find(selector)
}

// Open implements [verbs.Provider].
func (c *Card) Open(name string) (verbs.Device, error) {
	c.control("Provider.Open")
	d, err := c.Provider.Open(name)
	if err != nil {
		return nil, err
	}
	return &device{d, c}, nil
}

type device struct {
	verbs.Device
	card *Card
}

func (d *device) Limits() verbs.Limits {
	limits := d.Device.Limits()
	limits.SlowControl = true
	return limits
}

func (d *device) Register(mem verbs.Memory, access verbs.Access) (verbs.Registration, error) {
	d.card.control("Device.Register")
	note(d.card, &d.card.accesses, access)
	return d.Device.Register(mem, access)
}

func (d *device) Deregister(r verbs.Registration) error {
	d.card.control("Device.Deregister")
	return d.Device.Deregister(r)
}

func (d *device) CreateCQ(config verbs.CQConfig) (verbs.CQ, error) {
	d.card.control("Device.CreateCQ")
	inner, err := d.Device.CreateCQ(config)
	if err != nil {
		return nil, err
	}
	return &cq{CQ: inner, card: d.card}, nil
}

func (d *device) Close() error {
	d.card.control("Device.Close")
	return d.Device.Close()
}
