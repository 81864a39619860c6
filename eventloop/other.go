//go:build !linux

package eventloop

import (
	"errors"
	"time"
)

// epoll lets the code for Linux's loop compile. There is never a value of it.
type epoll struct{ linuxOnly }

type linuxOnly interface {
	add(fd int, events Events, id watchID) error
	change(fd int, events Events, id watchID) error
	remove(fd int) error
	isAlarm(fd int) bool
	poll() []event
	wait(limit time.Duration) []event
	barkAfter(d time.Duration)
	awaitBark()
	sleep()
	mute(muted bool)
	quiet() bool
	setQuiet(quiet bool)
	wake()
	wakeAfter(d time.Duration)
	close()
}

type event struct {
	Events  uint32
	Fd, Pad int32
}

func newEpoll() (*epoll, error) { return nil, errors.ErrUnsupported }
func pinThread(int) error       { return errors.ErrUnsupported }
func yieldCore()                {}
func wakep()                    {}
func rouseSysmon()              {}
func coreSwitches() int64       { return 0 }
