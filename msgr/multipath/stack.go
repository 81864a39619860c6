package multipath

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

const (
	stackName = "multipath"

	minWindow = 64 << 10
	maxWindow = 256 << 20

	// The shares of the pool for one socket's window, and for the bytes that
	// wait in all sockets together.
	windowShare = 8
	quotaShare  = 4
)

// Stack is the multipath stack. The zero Stack works, over TCP.
type Stack struct {
	// Stacks names the stacks that paths can use. Each is opened. Nil means
	// TCP, named "tcp".
	Stacks map[string]msgr.Stack
	// Default names the stack for a path or a listening address that names
	// none. Empty means the only one, or else "tcp".
	Default string

	// Paths gives the paths to each peer, by the "host:port" that Connect is
	// given. The first that answers opens a socket. A peer that is not here
	// has one path, to its own address.
	Paths map[string][]Path
	// Policy is each peer's policy, until [Network.SetPolicy] changes it.
	Policy Policy
	// Ordinary reports whether a peer has no multipath listener, as a Ceph
	// daemon has not, and so is dialled on the default stack alone. It runs
	// on the loops. Nil means that every peer has one.
	Ordinary func(peer string) bool

	// OnEvent hears paths come and go. It runs off the loops, one event at a
	// time, and may call any method of the Network but Close.
	OnEvent func(Event)

	// Window bounds a socket's unacknowledged bytes, and its unread ones. It
	// is from 64 KiB to 256 MiB, and is cut to an eighth of the pool. Zero
	// means 16 MiB.
	Window int
	// Heartbeat is the time between a path's heartbeats. On an idle socket it
	// grows to fifty times as long. Zero means 100 ms; the least is 1 ms.
	Heartbeat time.Duration
	// MaxMisses is how many heartbeats in a row a path may miss, beyond two
	// round trips, before it is closed. Zero means 20.
	MaxMisses int
	// ConnectTimeout bounds connecting a path, and again its greetings. A
	// client that is silent for as long is an ordinary one. Zero means 10 s.
	ConnectTimeout time.Duration
	// ReconnectAttempts is how many times in a row a failed path is dialled
	// again. Zero means for ever, and a negative number never.
	ReconnectAttempts int
	// MinBackoff is the wait before the first of those attempts, which doubles
	// up to MaxBackoff. Each wait is cut by up to half, at random. Zero means
	// 50 ms and 1 s.
	MinBackoff, MaxBackoff time.Duration
	// MaxOutage is how long a socket lives with no path, and how long a closed
	// one goes on delivering. Zero means 10 s.
	MaxOutage time.Duration
}

// Open implements [msgr.Stack]. The network is a [*Network].
func (s Stack) Open(host msgr.Host) (msgr.Network, error) {
	s.setDefaults()
	if err := s.check(); err != nil {
		return nil, fmt.Errorf("multipath: %w", err)
	}
	routes, err := s.routes()
	if err != nil {
		return nil, err
	}
	inner := map[string]msgr.Network{}
	for _, name := range s.names() {
		network, err := s.Stacks[name].Open(host)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("multipath: open %s: %w", name, err), closeAll(inner))
		}
		inner[name] = network
	}
	return newNetwork(s, host, inner, routes), nil
}

// InProcess reports whether all of the stacks are: see [msgr.InProcess].
func (s Stack) InProcess() bool {
	s.setDefaults()
	return !slices.ContainsFunc(slices.Collect(maps.Values(s.Stacks)), func(s msgr.Stack) bool { return !msgr.InProcess(s) })
}

// NeedsDescriptors reports whether any of the stacks does: see
// [msgr.NeedsDescriptors].
func (s Stack) NeedsDescriptors() bool {
	s.setDefaults()
	return slices.ContainsFunc(slices.Collect(maps.Values(s.Stacks)), msgr.NeedsDescriptors)
}

func (s *Stack) setDefaults() {
	if s.Stacks = maps.Clone(s.Stacks); len(s.Stacks) == 0 {
		s.Stacks = map[string]msgr.Stack{"tcp": tcp.Stack{}}
	}
	if len(s.Stacks) == 1 {
		s.Default = cmp.Or(s.Default, s.names()[0])
	}
	s.Default = cmp.Or(s.Default, "tcp")
	s.Window = cmp.Or(s.Window, 16<<20)
	s.Heartbeat = cmp.Or(s.Heartbeat, 100*time.Millisecond)
	s.MaxMisses = cmp.Or(s.MaxMisses, 20)
	s.ConnectTimeout = cmp.Or(s.ConnectTimeout, 10*time.Second)
	s.MaxBackoff = cmp.Or(s.MaxBackoff, max(s.MinBackoff, time.Second))
	s.MinBackoff = cmp.Or(s.MinBackoff, min(s.MaxBackoff, 50*time.Millisecond))
	s.MaxOutage = cmp.Or(s.MaxOutage, 10*time.Second)
}

func (s *Stack) check() error {
	for name, stack := range s.Stacks {
		if !word.MatchString(name) {
			return fmt.Errorf("%q cannot be a stack's name", name)
		}
		if stack == nil {
			return fmt.Errorf("the stack %q is nil", name)
		}
	}
	switch {
	case s.Window < minWindow || s.Window > maxWindow:
		return fmt.Errorf("a Window of %d is not from %d to %d", s.Window, minWindow, maxWindow)
	case s.Heartbeat < time.Millisecond || s.Heartbeat > time.Hour:
		return fmt.Errorf("a Heartbeat of %v is not from 1 ms to 1 h", s.Heartbeat)
	case s.MaxMisses < 0:
		return fmt.Errorf("a MaxMisses of %d is negative", s.MaxMisses)
	case s.ConnectTimeout < 0:
		return fmt.Errorf("a ConnectTimeout of %v is negative", s.ConnectTimeout)
	case s.MaxOutage < 0:
		return fmt.Errorf("a MaxOutage of %v is negative", s.MaxOutage)
	case s.MinBackoff < 0 || s.MinBackoff > s.MaxBackoff:
		return fmt.Errorf("a MinBackoff of %v is not from 0 to the MaxBackoff of %v", s.MinBackoff, s.MaxBackoff)
	}
	_, err := s.stackNamed("")
	return err
}

// routes checks the policy and the paths, and returns them by peer.
func (s *Stack) routes() (map[string]route, error) {
	if err := s.Policy.check(); err != nil {
		return nil, err
	}
	routes := map[string]route{}
	for name, paths := range s.Paths {
		peer, err := parsePeer(name)
		if err != nil {
			return nil, err
		}
		r := route{policy: s.Policy}
		for _, path := range paths {
			if path, err = s.resolve(path); err != nil {
				return nil, err
			}
			if err := r.add(path); err != nil {
				return nil, fmt.Errorf("multipath: peer %s: %w", peer, err)
			}
		}
		if _, twice := routes[peer]; twice {
			return nil, fmt.Errorf("multipath: peer %s is listed twice", peer)
		}
		if len(paths) == 0 {
			return nil, fmt.Errorf("multipath: peer %s has no paths", peer)
		}
		routes[peer] = r
	}
	return routes, nil
}

func (s *Stack) names() []string { return slices.Sorted(maps.Keys(s.Stacks)) }

// stackNamed checks a stack's name, and fills in the default.
func (s *Stack) stackNamed(name string) (string, error) {
	if name = cmp.Or(name, s.Default); s.Stacks[name] == nil {
		return "", fmt.Errorf("no stack is named %q: the choices are %s", name, strings.Join(s.names(), ", "))
	}
	return name, nil
}

// resolve checks a path, and returns the one spelling of it.
func (s *Stack) resolve(path Path) (Path, error) {
	parsed, err := ParsePath(path.String())
	if err != nil {
		return Path{}, err
	}
	if parsed.Stack, err = s.stackNamed(parsed.Stack); err != nil {
		return Path{}, fmt.Errorf("multipath: path %s: %w", path, err)
	}
	return parsed, nil
}
