package bench

import (
	"encoding/binary"
	"fmt"
	"time"
)

// A Load is what makes calls like a daemon's: replies of any size, and callers and
// handlers that take time. Each request says what its handler is to do, so that one
// server answers every load. The zero Load is none.
type Load struct {
	Name  string `json:"name"`
	Reply Size   `json:"reply_size"`
	// FromFile has the handler read the reply from a file that is in the page cache.
	FromFile bool `json:"from_file,omitempty"`
	// Think is processor time between a caller's calls, and Compute in the handler.
	Think   Micros `json:"think_us,omitempty"`
	Compute Micros `json:"compute_us,omitempty"`
	// Block is the handler's time in a system call, as for a disk. One request in
	// BlockEvery has it.
	Block      Micros `json:"block_us,omitempty"`
	BlockEvery uint16 `json:"block_every,omitempty"`
}

// Micros is a short time, in microseconds.
type Micros uint16

func (m Micros) duration() time.Duration { return time.Duration(m) * time.Microsecond }

const (
	// A load's request begins with a task, and its reply with the task's tag.
	taskLen = 16
	// maxReply bounds what a request can make a handler allocate.
	maxReply = 4 * MiB

	// handlerLimit is how many of a load's handlers may run at once.
	handlerLimit = 256
	// callTimeout gives each call of a load a deadline, which none should reach.
	callTimeout = time.Minute
)

// A task is what one request asks of its handler.
type task struct {
	tag            Tag
	reply          Size
	fromFile       bool
	compute, block Micros
}

func (l Load) task(tag Tag) task {
	if tag.isProbe() {
		return task{tag: tag, reply: tagLen, fromFile: l.FromFile} // So the first probe makes the file.
	}
	t := task{tag: tag, reply: l.Reply, fromFile: l.FromFile, compute: l.Compute}
	if l.BlockEvery != 0 && scramble(uint64(tag))%uint64(l.BlockEvery) == 0 {
		t.block = l.Block
	}
	return t
}

// fromFileBit shares a word with the size of the reply.
const fromFileBit = 1 << 31

func (t task) put(request []byte) {
	reply := uint32(t.reply)
	if t.fromFile {
		reply |= fromFileBit
	}
	binary.LittleEndian.PutUint64(request, uint64(t.tag))
	binary.LittleEndian.PutUint32(request[8:], reply)
	binary.LittleEndian.PutUint16(request[12:], uint16(t.compute))
	binary.LittleEndian.PutUint16(request[14:], uint16(t.block))
}

func parseTask(request []byte) (task, error) {
	if len(request) < taskLen {
		return task{}, fmt.Errorf("a load's request of %d bytes is shorter than %d", len(request), taskLen)
	}
	reply := binary.LittleEndian.Uint32(request[8:])
	t := task{
		tag:      Tag(binary.LittleEndian.Uint64(request)),
		reply:    Size(reply &^ fromFileBit),
		fromFile: reply&fromFileBit != 0,
		compute:  Micros(binary.LittleEndian.Uint16(request[12:])),
		block:    Micros(binary.LittleEndian.Uint16(request[14:])),
	}
	if t.reply < tagLen || t.reply > maxReply {
		return task{}, fmt.Errorf("a load's reply of %v is not between %d B and %v", t.reply, tagLen, maxReply)
	}
	return t, nil
}

// loadRequest returns the request for tag, in memory of the flow's own.
func (f *Flow) loadRequest(tag Tag) []byte {
	if f.scratch == nil {
		f.scratch = append(f.scratch, f.run.payload...)
	}
	f.run.Load.task(tag).put(f.scratch)
	if tag.isProbe() {
		return f.scratch[:taskLen]
	}
	return f.scratch
}

// loadReply returns the tag in the reply to a request.
func (f *Flow) loadReply(request Tag, reply []byte) (Tag, error) {
	if Size(len(reply)) != f.run.Load.task(request).reply {
		return 0, fmt.Errorf("a reply has %d bytes, and not %d", len(reply), f.run.Load.task(request).reply)
	}
	return Tag(binary.LittleEndian.Uint64(reply)), nil
}

// think keeps a caller's processor busy between two calls. That is part of neither.
func (f *Flow) think() {
	if f.run.Load.Think != 0 && f.active {
		compute(f.run.Load.Think)
		f.clock = now()
	}
}

func compute(length Micros) {
	if length == 0 {
		return
	}
	for end := now() + instant(length.duration()); now() < end; { //nolint:revive // Spinning is the work.
	}
}
