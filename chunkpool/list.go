package chunkpool

// A List is a sequence of bytes held as references to pieces of chunks. It
// slices and joins without copying. The zero List is empty and ready. A List
// belongs to one goroutine at a time and must not be copied while it holds
// anything.
type List struct {
	pieces []Buf // pieces[head:] are live, and none is empty
	head   int
	n      int
}

// Len returns the number of bytes in l.
func (l *List) Len() int { return l.n }

// Pieces returns l's pieces in order. They are borrowed, and good until l next
// changes.
func (l *List) Pieces() []Buf { return l.pieces[l.head:] }

// Append takes over b and adds it to the end. A piece that continues the last
// one in the same chunk is merged with it.
func (l *List) Append(b Buf) {
	if b.n == 0 || l.extend(b) {
		b.Release()
		return
	}
	l.push(b)
}

// AppendShared adds a new reference to b's bytes to the end.
func (l *List) AppendShared(b Buf) {
	if b.n != 0 && !l.extend(b) {
		l.push(b.Share())
	}
}

func (l *List) extend(b Buf) bool {
	if l.n == 0 {
		return false
	}
	last := &l.pieces[len(l.pieces)-1]
	if !last.precedes(b) {
		return false
	}
	last.n += b.n
	l.n += int(b.n)
	return true
}

func (l *List) push(b Buf) {
	if len(l.pieces) == cap(l.pieces) && l.head > len(l.pieces)/2 {
		live := copy(l.pieces, l.pieces[l.head:])
		clear(l.pieces[live:])
		l.pieces, l.head = l.pieces[:live], 0
	}
	l.pieces = append(l.pieces, b)
	l.n += int(b.n)
}

// Pop removes the first piece and hands its reference to the caller. It returns
// the zero Buf if l is empty.
func (l *List) Pop() Buf {
	if l.n == 0 {
		return Buf{}
	}
	b := l.pieces[l.head]
	l.pieces[l.head] = Buf{}
	l.head++
	if l.n -= int(b.n); l.n == 0 {
		l.pieces, l.head = l.pieces[:0], 0
	}
	return b
}

// Discard drops the first n bytes. It panics if l is shorter.
func (l *List) Discard(n int) { l.MoveTo(nil, n) }

// Reset drops everything.
func (l *List) Reset() {
	for l.n > 0 {
		l.Pop().Release()
	}
}

// MoveTo moves the first n bytes to the end of dst, or drops them if dst is
// nil. It panics if l is shorter.
func (l *List) MoveTo(dst *List, n int) {
	l.check(0, n)
	for n > 0 {
		first := &l.pieces[l.head]
		if first.Len() > n {
			if dst != nil {
				dst.AppendShared(first.Slice(0, n))
			}
			*first = first.Slice(n, first.Len())
			l.n -= n
			return
		}
		n -= first.Len()
		if dst != nil {
			dst.Append(l.Pop())
		} else {
			l.Pop().Release()
		}
	}
}

// ShareTo adds new references to the n bytes at off to the end of dst, and
// leaves l as it is. It panics if l is shorter.
func (l *List) ShareTo(dst *List, off, n int) {
	l.check(off, n)
	for _, b := range l.Pieces() {
		if n == 0 {
			return
		}
		if off >= b.Len() {
			off -= b.Len()
			continue
		}
		take := min(n, b.Len()-off)
		dst.AppendShared(b.Slice(off, off+take))
		off, n = 0, n-take
	}
}

// Peek copies the first bytes of l into p, and returns how many.
func (l *List) Peek(p []byte) int {
	n := 0
	for _, b := range l.Pieces() {
		if n == len(p) {
			break
		}
		n += copy(p[n:], b.Bytes())
	}
	return n
}

// Drain copies the first bytes of l into p, drops them, and returns how many.
func (l *List) Drain(p []byte) int {
	n := l.Peek(p)
	l.Discard(n)
	return n
}

func (l *List) check(off, n int) {
	if off < 0 || n < 0 || off+n > l.n {
		panic("chunkpool: list bounds out of range")
	}
}
