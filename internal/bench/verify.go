package bench

import (
	"encoding/binary"
	"slices"
)

// patternStep is odd, so no word of a pattern repeats.
const patternStep = 0x9e3779b97f4a7c15

// scramble is the output function of SplitMix64.
func scramble(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// patternSeed depends on the length, so that a truncated payload is wrong from
// its first word.
func patternSeed(tag Tag, length int) uint64 {
	return scramble(uint64(tag) + scramble(uint64(length)))
}

func fillPattern(p []byte, tag Tag) {
	word := patternSeed(tag, len(p))
	for ; len(p) >= 8; p, word = p[8:], word+patternStep {
		binary.LittleEndian.PutUint64(p, word)
	}
	for i := range p {
		p[i] = byte(word >> (8 * i))
	}
}

func isPattern(p []byte, tag Tag) bool {
	if (len(p) == 0) != (tag&tagEmpty != 0) {
		return false
	}
	word := patternSeed(tag, len(p))
	for ; len(p) >= 8; p, word = p[8:], word+patternStep {
		if binary.LittleEndian.Uint64(p) != word {
			return false
		}
	}
	for i := range p {
		if p[i] != byte(word>>(8*i)) {
			return false
		}
	}
	return true
}

// maxGaps bounds a sequence's memory. A number that arrives after its gap has
// been forgotten counts as lost and duplicated, not as reordered.
const maxGaps = 1024

// A sequence checks that the numbers 0, 1, 2, … each arrive once and in order.
type sequence struct {
	next    uint64 // One past the highest so far.
	missing uint64 // How many below next have not arrived.
	gaps    []gap  // Which they are, oldest first.
}

type gap struct{ from, to uint64 }

// see records that n has arrived, and returns its fault, or zero.
func (s *sequence) see(n uint64) Tag {
	if n >= s.next {
		s.skipTo(n)
		s.next++
		return 0
	}
	i := slices.IndexFunc(s.gaps, func(g gap) bool { return g.from <= n && n < g.to })
	if i < 0 {
		return tagDuplicated
	}
	s.missing--
	rest := slices.DeleteFunc([]gap{{s.gaps[i].from, n}, {n + 1, s.gaps[i].to}},
		func(g gap) bool { return g.from == g.to })
	s.keep(slices.Replace(s.gaps, i, i+1, rest...))
	return tagReordered
}

// skipTo records that everything below n should have arrived by now.
func (s *sequence) skipTo(n uint64) {
	if n > s.next {
		s.missing += n - s.next
		s.keep(append(s.gaps, gap{s.next, n}))
		s.next = n
	}
}

func (s *sequence) keep(gaps []gap) { s.gaps = gaps[max(0, len(gaps)-maxGaps):] }
