package proto

import "github.com/asyncmsgr/asyncmsgr/chunkpool"

// output is a link's bytes on their way to its socket. Small frames are packed
// side by side in the workspace's chunk, and a run of them joins the list as one
// piece.
type output struct {
	out      chunkpool.List
	work     *Workspace
	bulkSize int

	// The run is the first used bytes of space. Other links share the
	// workspace, so call end before returning to the driver.
	space []byte
	used  int
}

func (o *output) size() int { return o.out.Len() + o.used }

// extend adds n bytes to the output, and returns them to be filled in.
func (o *output) extend(n int) []byte {
	if len(o.space)-o.used < n {
		return o.extendAfresh(n)
	}
	o.used += n
	return o.space[o.used-n : o.used]
}

func (o *output) extendAfresh(n int) []byte {
	o.end()
	if n <= stagingSize/2 { // The pool's reserve is kept for reading, and for small frames.
		if space, err := o.work.writer.Reserve(n); err == nil {
			o.space, o.used = space, n
			return space[:n]
		}
	}
	own := o.work.allocate(n)
	o.out.Append(o.flagBulk(own))
	return own.Bytes()
}

func (o *output) write(b []byte) { copy(o.extend(len(b)), b) }

// share adds a piece by reference.
func (o *output) share(piece chunkpool.Buf) {
	o.commit()
	o.out.AppendShared(o.flagBulk(piece))
}

func (o *output) flagBulk(b chunkpool.Buf) chunkpool.Buf {
	if b.Len() >= o.bulkSize {
		return b.AsBulk()
	}
	return b
}

func (o *output) commit() {
	if o.used > 0 {
		o.work.writer.Commit(&o.out, o.used)
		o.space, o.used = o.space[o.used:], 0
	}
}

func (o *output) end() {
	o.commit()
	o.space = nil
}
