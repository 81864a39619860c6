package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// In each message Front is a chunk's ID, and Data its bytes.
const (
	typeWrite msgr.MessageType = iota + 1
	typeRead
	typeReplicate
	typeList
	typeCatchUp
)

// handlers is how many requests of one type a daemon works on at once.
const handlers = 16

// A daemon keeps the chunks that belong on it, and sees through the writes that it is sent.
type daemon struct {
	name    string
	disk    disk
	cluster client
	// lagging has the names of the daemons that must be told to catch up, and isBehind says that this one has been.
	lagging  sync.Map
	isBehind atomic.Bool
}

func (d *daemon) dispatcher() msgr.Dispatcher {
	var mux msgr.Mux
	mux.Handle(typeWrite, msgr.Concurrent(handlers, msgr.DispatcherFunc(d.write)))
	mux.Handle(typeRead, msgr.Concurrent(handlers, msgr.DispatcherFunc(d.read)))
	mux.Handle(typeReplicate, msgr.Concurrent(handlers, msgr.DispatcherFunc(d.replicate)))
	mux.Handle(typeList, msgr.Concurrent(handlers, msgr.DispatcherFunc(d.list)))
	mux.HandleFunc(typeCatchUp, func(ctx context.Context, m *msgr.Message) error {
		d.isBehind.Store(true)
		return m.Reply(ctx, &msgr.Message{})
	})
	return &mux
}

// write treats this daemon as any other replica, so it succeeds even if this disk hangs.
func (d *daemon) write(ctx context.Context, m *msgr.Message) error {
	data := m.DataBuf() // Each replica is sent the very buffer that the request arrived in.
	defer data.Release()
	request := &msgr.Message{Type: typeReplicate, Front: m.Front, Bufs: []chunkpool.Buf{data}}
	if _, err := ask(ctx, d.cluster.Quorum, d.cluster.replicas, quorum, request); err != nil {
		return err
	}
	return m.Reply(ctx, &msgr.Message{})
}

func (d *daemon) replicate(ctx context.Context, m *msgr.Message) error {
	if err := d.disk.put(chunkID(m.Front), m.Data); err != nil {
		return err
	}
	return m.Reply(ctx, &msgr.Message{})
}

func (d *daemon) read(ctx context.Context, m *msgr.Message) error {
	data, err := d.disk.get(chunkID(m.Front))
	if err != nil {
		return err // The caller sees fs.ErrNotExist as CodeNotFound.
	}
	return m.Reply(ctx, &msgr.Message{Data: data})
}

// list streams the ID of each chunk that is here. The stream's window holds it to its reader's pace.
func (d *daemon) list(_ context.Context, m *msgr.Message) error {
	stream := m.Stream()
	held, err := d.disk.list()
	for id := range held {
		if err := stream.Send(&msgr.Message{Front: []byte(id)}); err != nil {
			return err
		}
	}
	return err
}

// repeat does some work twice a second, until ctx ends.
func repeat(ctx context.Context, work func(context.Context)) {
	for ; ctx.Err() == nil; time.Sleep(time.Second / 2) {
		work(ctx)
	}
}

// tellLagging keeps each name until its daemon has heard.
func (d *daemon) tellLagging(ctx context.Context) {
	for _, name := range d.cluster.IDs() {
		if _, lags := d.lagging.LoadAndDelete(name); lags {
			brief, cancel := context.WithTimeout(ctx, time.Second)
			if _, err := d.cluster.Call(brief, name, &msgr.Message{Type: typeCatchUp}); err != nil {
				d.lagging.Store(name, true)
			}
			cancel()
		}
	}
}

// catchUp fetches the chunks that belong here and are not, if it has been told to.
func (d *daemon) catchUp(ctx context.Context) {
	if !d.isBehind.Swap(false) {
		return
	}
	held, err := d.disk.list()
	for _, name := range d.cluster.IDs() {
		err = errors.Join(err, d.fetchMissing(ctx, name, held))
	}
	if err != nil {
		d.isBehind.Store(true)
		log.Print("still behind: ", err)
	} else {
		log.Print("caught up")
	}
}

func (d *daemon) fetchMissing(ctx context.Context, from string, held map[chunkID]bool) (failed error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute) // What it has fetched by then counts for the next time.
	defer cancel()
	stream, err := d.cluster.OpenStream(ctx, []string{from}, &msgr.Message{Type: typeList, Priority: msgr.PriorityLow})
	if err != nil {
		return err
	}
	buf := make([]byte, maxChunk)
	for m, err := range stream.All() {
		if err != nil {
			return err
		}
		if id := chunkID(m.Front); !held[id] && slices.Contains(d.cluster.replicas(id), d.name) {
			data, err := d.cluster.get(ctx, id, buf)
			if err == nil {
				err = d.disk.put(id, data)
			}
			held[id], failed = err == nil, cmp.Or(failed, err)
		}
	}
	return failed
}
