//go:build linux

package shm

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A Profile makes the provider as awkward as some card. The zero Profile is the
// provider at its best.
type Profile struct {
	// These lower the limits of the same names.
	MaxSegments, MaxDepth, MaxCQDepth, MaxSRQDepth, MaxInline, MaxReads int
	NoInline, NoSRQ, NoReads, NoWindows                                 bool
	// RefusesSRQ and RefusesWindows claim to have them, and then make none.
	RefusesSRQ, RefusesWindows bool
	// NoDrainEvent never reports QPDrained, and says so among its limits.
	// HidesDrainEvent does not even say so.
	NoDrainEvent, HidesDrainEvent bool
	// NoPostsAfterError refuses posts that would otherwise be flushed.
	NoPostsAfterError bool
	// IWARP ends a connection if a send finds no receive, or if the dialling
	// end does not send first, and makes the target of a READ need RemoteWrite.
	// An inline send completes before the peer has it, and is lost if its queue pair
	// fails meanwhile.
	IWARP bool
	// Memlock, if positive, is how many bytes may be registered or exposed.
	Memlock int
	// RingBytes is what each queue pair counts against that.
	RingBytes int
	// Deaf queue pairs connect, and then receive nothing.
	Deaf bool
}

// A Provider implements [verbs.Provider]. The zero Provider is ready.
type Provider struct {
	Profile Profile
	// Confined shows a peer nothing but what is sent to it, and maps nothing of the
	// peer's but its page. There are then no READs.
	Confined bool

	queuePairs, registrations, windows, pinned, notReady atomic.Int64
	registrationsMade                                    atomic.Uint64

	mu        sync.Mutex
	devices   map[*device]struct{}
	unplugged bool
}

// A Census counts what exists on a provider's devices.
type Census struct {
	Devices, QueuePairs, Registrations, Windows int
	PinnedBytes                                 int // counted only under Profile.Memlock
	NotReady                                    int // sends that have ever found no receive
}

// Census returns the present counts.
func (p *Provider) Census() Census {
	p.mu.Lock()
	defer p.mu.Unlock()
	return Census{
		Devices:       len(p.devices),
		QueuePairs:    int(p.queuePairs.Load()),
		Registrations: int(p.registrations.Load()),
		Windows:       int(p.windows.Load()),
		PinnedBytes:   int(p.pinned.Load()),
		NotReady:      int(p.notReady.Load()),
	}
}

// RegistrationsMade implements [verbs.Provider].
func (p *Provider) RegistrationsMade() uint64 { return p.registrationsMade.Load() }

// Find implements [verbs.Provider]. The one port matches every selector.
func (p *Provider) Find(verbs.Selector) (verbs.Port, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unplugged {
		return verbs.Port{}, errUnplugged
	}
	return verbs.Port{Device: DeviceName, Number: 1, MTU: 4096}, nil
}

var errUnplugged = fmt.Errorf("%w: it is unplugged", verbs.ErrNoDevice)

// Open implements [verbs.Provider].
func (p *Provider) Open(string) (verbs.Device, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unplugged {
		return nil, errUnplugged
	}
	eventFD, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("create an eventfd: %w", err)
	}
	d := &device{provider: p, eventFD: eventFD, files: map[inode]*file{}, ownFiles: map[inode]*ownFile{}}
	d.regions.Store(new([]*region))
	if p.devices == nil {
		p.devices = map[*device]struct{}{}
	}
	p.devices[d] = struct{}{}
	return d, nil
}

// Raise reports an event on each open device, as a card would. DeviceFailed
// also unplugs the device: it flushes nothing more, and cannot be found or
// opened until [Provider.Plug].
func (p *Provider) Raise(event verbs.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for d := range p.devices {
		if event.Kind == verbs.DeviceFailed {
			d.removed.Store(true)
		}
		d.raise(event)
	}
	p.unplugged = p.unplugged || event.Kind == verbs.DeviceFailed
}

// Plug brings the device back.
func (p *Provider) Plug() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unplugged = false
}

func (p *Provider) limits() verbs.Limits {
	limits := verbs.Limits{
		MaxSegments:  cmp.Or(p.Profile.MaxSegments, maxReferences),
		MaxDepth:     min(cmp.Or(p.Profile.MaxDepth, maxDepth), maxDepth),
		MaxCQDepth:   cmp.Or(p.Profile.MaxCQDepth, 1<<20),
		MaxSRQDepth:  cmp.Or(p.Profile.MaxSRQDepth, 1<<20),
		MaxReads:     cmp.Or(p.Profile.MaxReads, 16),
		Vectors:      1,
		MapsFiles:    !p.Confined,
		PinsMemory:   p.Profile.Memlock > 0,
		ExposedSinks: p.Profile.IWARP,

		Windows:             !p.Profile.NoWindows,
		NoDrainEvent:        p.Profile.NoDrainEvent,
		EarlySendCompletion: p.Profile.IWARP,
	}
	if p.Profile.NoSRQ {
		limits.MaxSRQDepth = 0
	}
	if p.Profile.NoReads || p.Confined {
		limits.MaxReads = 0
	}
	return limits
}

// pin counts n more bytes, or fewer, against the profile's limit.
func (p *Provider) pin(n int) error {
	if limit := int64(p.Profile.Memlock); limit > 0 && p.pinned.Add(int64(n)) > limit && n > 0 {
		p.pinned.Add(int64(-n))
		return unix.ENOMEM
	}
	return nil
}
