package bench

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"sync"
)

const storeFileSize = 32 * MiB

// A store is the handler of every load, whichever system carries its calls. The zero
// store is ready.
type store struct {
	making sync.Once
	file   *os.File
	err    error
}

// answer does a request's task, and returns the reply, in buf if it fits.
func (s *store) answer(request, buf []byte) ([]byte, error) {
	t, err := parseTask(request)
	if err != nil {
		return buf, err
	}
	compute(t.compute)
	if t.block != 0 {
		blockThread(t.block.duration())
	}
	if cap(buf) < int(t.reply) {
		// Untouched memory would all be one page of zeros, which is too cheap to copy.
		buf = make([]byte, t.reply)
		fillPattern(buf, 0)
	}
	reply := buf[:t.reply]
	if t.fromFile {
		err = s.read(reply)
	}
	if t.tag.isProbe() {
		t.tag = answerTo(t.tag)
	}
	binary.LittleEndian.PutUint64(reply, uint64(t.tag))
	return reply, err
}

func (s *store) read(into []byte) error {
	if s.making.Do(s.makeFile); s.err != nil {
		return s.err
	}
	_, err := s.file.ReadAt(into, rand.Int64N(int64(storeFileSize)-int64(len(into))))
	return err
}

func (s *store) makeFile() {
	if s.file, s.err = os.CreateTemp("", "msgrbench"); s.err != nil {
		return
	}
	// Where a file can be removed while it is open, even a killed server leaves none.
	_ = os.Remove(s.file.Name())
	block := make([]byte, MiB)
	fillPattern(block, 0)
	for written := Size(0); written < storeFileSize && s.err == nil; written += MiB {
		_, s.err = s.file.Write(block)
	}
}

// close must follow the last answer.
func (s *store) close() error {
	if s.file == nil {
		return nil
	}
	err := s.file.Close()
	if removeErr := os.Remove(s.file.Name()); !errors.Is(removeErr, os.ErrNotExist) {
		err = errors.Join(err, removeErr)
	}
	return err
}
