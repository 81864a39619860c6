package msgr

import (
	"slices"
)

// This file is the memory of a loop's received messages. None of it is ever used again, so
// that a stale *Message or a kept payload can never be another message's. It comes in slabs,
// so that few messages allocate, and the garbage collector frees those.

const (
	// These fill one of the allocator's size classes.
	slabInbounds = 30
	slabParcels  = 22
	slabBytes    = 4 * kib
)

// A slab hands out zero values.
type slab[T any] struct {
	items []T
	used  int
}

// rest returns the values that have yet to be handed out, and whether they are a new
// slab's, which has length of them.
func (s *slab[T]) rest(least, length int) (_ []T, isNew bool) {
	isNew = len(s.items)-s.used < least
	if isNew {
		s.items, s.used = make([]T, length), 0
	}
	return s.items[s.used:], isNew
}

// slabs are one loop's.
type slabs struct {
	inbounds slab[inbound]
	parcels  slab[queued]
	bytes    slab[byte]
	// lent carries each message that a fast dispatcher handles where it lies.
	lent *inbound

	// listed has every slab with an inbound that takes room. A release does not touch it, and
	// so needs no lock: the slabs that have none are swept out once it is sweepAt long.
	listed  [][]inbound
	sweepAt int
}

// freeInbounds returns one or more. Call takeInbounds for those that are used.
func (s *slabs) freeInbounds() []inbound {
	free, isNew := s.inbounds.rest(1, slabInbounds)
	if isNew {
		if len(s.listed) >= s.sweepAt {
			s.sweep()
		}
		s.listed = append(s.listed, free)
	}
	return free
}

func (s *slabs) takeInbounds(n int) { s.inbounds.used += n }

// runOfOne takes one inbound, in the form that a parcel holds.
func (s *slabs) runOfOne() []inbound {
	run := s.freeInbounds()[:1]
	s.takeInbounds(1)
	return run
}

func (s *slabs) inbound() *inbound { return &s.runOfOne()[0] }

func (s *slabs) parcel() *queued {
	free, _ := s.parcels.rest(1, slabParcels)
	s.parcels.used++
	return &free[0]
}

// payload returns up to inlineSize bytes, aligned to a word.
func (s *slabs) payload(n int) []byte {
	const word = 8
	free, _ := s.bytes.rest(n, slabBytes)
	s.bytes.used += (n + word - 1) &^ (word - 1)
	return free[:n:n]
}

// held yields the messages that take room.
func (s *slabs) held(yield func(*inbound) bool) {
	for _, slab := range s.listed {
		for i := range slab {
			if in := &slab[i]; in.takesRoom() && !yield(in) {
				return
			}
		}
	}
}

func (s *slabs) sweep() {
	const least = 8
	s.listed = slices.DeleteFunc(s.listed, func(slab []inbound) bool {
		for i := range slab {
			if in := &slab[i]; in.takesRoom() || in == s.lent {
				return false
			}
		}
		return true
	})
	s.sweepAt = max(2*len(s.listed), least)
	if cap(s.listed) > 4*s.sweepAt {
		s.listed = slices.Clone(s.listed)
	}
}
