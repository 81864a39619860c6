package multipath

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

// Errors from changing a peer's paths.
var (
	ErrPathExists  = errors.New("the path exists already")
	ErrUnknownPath = errors.New("there is no such path")
	ErrLastPath    = errors.New("the last path cannot be removed")
)

// A route is what the sockets to one peer should have. They work towards the
// latest, so changes need no order.
type route struct {
	policy Policy
	paths  []routePath
}

type routePath struct {
	Path
	disconnected bool
	restarts     uint64 // how often ReconnectPath has been called
}

func (r *route) index(path Path) int {
	return slices.IndexFunc(r.paths, func(p routePath) bool { return p.Path == path })
}

func (r *route) add(path Path) error {
	switch {
	case r.index(path) >= 0:
		return fmt.Errorf("%s: %w", path, ErrPathExists)
	case len(r.paths) == frame.MaxPaths:
		return fmt.Errorf("%s: a peer has at most %d paths", path, frame.MaxPaths)
	}
	r.paths = append(r.paths, routePath{Path: path})
	return nil
}

// AddPath gives a peer another path, which connects in the background. The peer
// is the "host:port" that Connect is given, before or after this call.
func (n *Network) AddPath(peer string, path Path) error {
	path, err := n.options.resolve(path)
	if err != nil {
		return err
	}
	return n.change(peer, func(r *route) error { return r.add(path) })
}

// RemovePath takes a path from a peer. What it was carrying goes by the others.
func (n *Network) RemovePath(peer string, path Path) error {
	return n.changePath(peer, path, func(r *route, i int) error {
		if len(r.paths) == 1 {
			return ErrLastPath
		}
		r.paths = slices.Delete(r.paths, i, i+1)
		return nil
	})
}

// DisconnectPath closes a path until [Network.ReconnectPath]. A socket left with
// none lives for [Stack.MaxOutage].
func (n *Network) DisconnectPath(peer string, path Path) error {
	return n.changePath(peer, path, func(r *route, i int) error {
		r.paths[i].disconnected = true
		return nil
	})
}

// ReconnectPath dials a path afresh, in the background, whatever its state, and
// with its attempts counted from zero.
func (n *Network) ReconnectPath(peer string, path Path) error {
	return n.changePath(peer, path, func(r *route, i int) error {
		r.paths[i].disconnected = false
		r.paths[i].restarts++
		return nil
	})
}

// SetPolicy changes a peer's policy, or every peer's if peer is empty.
func (n *Network) SetPolicy(peer string, policy Policy) error {
	if err := policy.check(); err != nil {
		return err
	}
	if peer != "" {
		return n.change(peer, func(r *route) error {
			r.policy = policy
			return nil
		})
	}
	n.mu.Lock()
	n.policy = policy
	for peer, r := range maps.Clone(n.routes) {
		n.routes[peer] = route{policy: policy, paths: r.paths}
	}
	n.mu.Unlock()
	n.reroute(func(s *socket) bool { return s.peer != "" })
	return nil
}

func (n *Network) changePath(peer string, path Path, edit func(r *route, i int) error) error {
	path, err := n.options.resolve(path)
	if err != nil {
		return err
	}
	return n.change(peer, func(r *route) error {
		err := ErrUnknownPath
		if i := r.index(path); i >= 0 {
			err = edit(r, i)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		return nil
	})
}

// change edits a peer's route, and waits until its sockets have taken it up.
func (n *Network) change(peer string, edit func(*route) error) error {
	peer, err := parsePeer(peer)
	if err != nil {
		return err
	}
	n.mu.Lock()
	r := n.route(peer)
	if err = edit(&r); err == nil {
		n.routes[peer] = r
	}
	n.mu.Unlock()
	if err != nil {
		return fmt.Errorf("multipath: peer %s: %w", peer, err)
	}
	n.reroute(func(s *socket) bool { return s.peer == peer })
	return nil
}

func (n *Network) reroute(affected func(*socket) bool) {
	visitAll(slices.DeleteFunc(n.live(), func(s *socket) bool { return !affected(s) }), (*socket).followRoute)
}

// route returns a copy of a peer's route. The caller holds n.mu.
func (n *Network) route(peer string) route {
	r, ok := n.routes[peer]
	if !ok {
		return route{policy: n.policy, paths: []routePath{{Path: Path{Stack: n.options.Default, Addr: peer}}}}
	}
	r.paths = slices.Clone(r.paths)
	return r
}

func parsePeer(addr string) (string, error) {
	peer, err := canonical(addr)
	if err != nil {
		return "", fmt.Errorf("multipath: peer %q: %w", addr, err)
	}
	return peer, nil
}
