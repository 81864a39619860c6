//go:build linux

package shm

import (
	"slices"

	"golang.org/x/sys/unix"
)

// A fileName is what a reference calls a file. A device never gives one to two files.
type fileName uint32

const (
	pageFile fileName = 0
	// maxFiles bounds the files that one end has of the other's, besides the page.
	maxFiles = 1024
)

// An ownFile is a memory file of ours that has registered or exposed memory in it. A peer
// is passed it at the first reference. After the last of that memory has gone the peer is
// told to forget it, since its pages are freed only when nobody maps it. The device's lock
// guards users and holders.
type ownFile struct {
	name    fileName
	fd      int // its owner's
	inode   inode
	users   int
	holders map[*link]struct{}
}

func (d *device) hold(fd int) (*ownFile, error) {
	inode, _, err := stat(fd)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.ownFiles[inode]
	if f == nil {
		d.lastFile = max(d.lastFile+1, 1)
		f = &ownFile{name: d.lastFile, fd: fd, inode: inode, holders: map[*link]struct{}{}}
		d.ownFiles[inode] = f
	}
	f.users++
	return f, nil
}

// release undoes hold. It does nothing to a nil file.
func (d *device) release(f *ownFile) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.releaseLocked(f)
}

func (d *device) releaseLocked(f *ownFile) {
	if f == nil {
		return
	}
	if f.users--; f.users > 0 {
		return
	}
	delete(d.ownFiles, f.inode)
	for l := range f.holders {
		l.shared.stale = append(l.shared.stale, f.name)
		l.tellStale()
	}
}

// shared is what a link's peer has of our files.
type shared struct {
	recent [32]fileName // some of those that it has, known without the lock

	// The device's lock guards these.
	count int
	stale []fileName // it has yet to be told to forget them, since the link was full
}

// share reports whether the peer has a file, which it is passed if it may be.
func (q *qp) share(f *ownFile) bool {
	if f == nil {
		return false
	}
	l := &q.link
	recent := &l.shared.recent[int(f.name)%len(l.shared.recent)]
	if *recent == f.name {
		return true
	}
	if q.device.provider.Confined || q.peer.status != nil && q.peer.confined.Load() {
		return false
	}
	q.device.mu.Lock()
	defer q.device.mu.Unlock()
	if _, has := f.holders[l]; !has {
		if l.tellStale(); l.shared.count == maxFiles || !l.passSealed(f) {
			return false
		}
		f.holders[l] = struct{}{}
		l.shared.count++
	}
	*recent = f.name
	return true
}

func (l *link) passSealed(f *ownFile) bool {
	fd, err := unix.FcntlInt(uintptr(f.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	inode, _, err := stat(fd) // Its owner may have closed it, and the number be another file's.
	return err == nil && inode == f.inode && forbidWrites(fd) && l.tell(f.name, unix.UnixRights(fd)) == nil
}

func (l *link) tellStale() {
	s := &l.shared
	s.count -= len(s.stale)
	s.stale = slices.DeleteFunc(s.stale, func(name fileName) bool { return l.tell(name, nil) == nil })
	s.count += len(s.stale)
}

// disown forgets a link that is about to close.
func (d *device) disown(l *link) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, f := range d.ownFiles {
		delete(f.holders, l)
	}
}
