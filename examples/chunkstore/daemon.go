package main

import (
	"context"
	"log"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// In each message Front is a chunk's ID, and Data its bytes.
const (
	typeWrite msgr.MessageType = iota + 1
	typeRead
	typeReplicate
	typeRecover
)

// handlers is how many requests of one type a daemon works on at once.
const handlers = 16

// A daemon keeps a copy of every chunk, and is the primary for the writes that it is sent.
type daemon struct {
	disk  disk
	peers []string // the other two
}

func (d daemon) dispatcher() msgr.Dispatcher {
	var mux msgr.Mux
	mux.Handle(typeWrite, msgr.Concurrent(handlers, msgr.DispatcherFunc(d.write)))
	mux.Handle(typeRead, msgr.Concurrent(handlers, msgr.DispatcherFunc(d.read)))
	mux.Handle(typeReplicate, msgr.Concurrent(handlers, msgr.DispatcherFunc(d.replicate)))
	mux.Handle(typeRecover, msgr.Concurrent(handlers, msgr.DispatcherFunc(d.sendMissing)))
	return &mux
}

// write succeeds once the chunk is on this disk and on at least one more.
func (d daemon) write(ctx context.Context, m *msgr.Message) error {
	if err := d.disk.put(chunkID(m.Front), m.Data); err != nil {
		return err
	}
	data := m.DataBuf() // Both replicas are sent the very buffer that the request arrived in.
	defer data.Release()
	results := make(chan error)
	for _, peer := range d.peers {
		go func() {
			request := &msgr.Message{Type: typeReplicate, Front: m.Front, Bufs: []chunkpool.Buf{data}}
			_, err := call(ctx, m.Conn().Messenger(), peer, request)
			results <- err
		}()
	}
	first, second := <-results, <-results
	if first != nil && second != nil {
		return msgr.Errorf(msgr.CodeUnavailable, "no replica took the chunk: %v; %v", first, second)
	}
	return m.Reply(ctx, &msgr.Message{})
}

func (d daemon) replicate(ctx context.Context, m *msgr.Message) error {
	if err := d.disk.put(chunkID(m.Front), m.Data); err != nil {
		return err
	}
	return m.Reply(ctx, &msgr.Message{})
}

func (d daemon) read(ctx context.Context, m *msgr.Message) error {
	data, err := d.disk.get(chunkID(m.Front))
	if err != nil {
		return err // The caller sees fs.ErrNotExist as CodeNotFound.
	}
	return m.Reply(ctx, &msgr.Message{Data: data})
}

// recoverAll fetches the chunks that were written while this daemon was away. It waits for a peer that is down.
func (d daemon) recoverAll(ctx context.Context, messenger *msgr.Messenger) {
	for waiting := d.peers; len(waiting) > 0; waiting = waiting[1:] {
		peer := waiting[0]
		if err := d.fetchMissing(ctx, messenger, peer); err != nil {
			log.Printf("recovering from %s: %v", peer, err)
			waiting = append(waiting, peer)
			if !sleep(ctx, time.Second) {
				return
			}
		}
	}
	log.Print("recovered")
}

// fetchMissing sends the ID of each chunk that is here, and receives the peer's other chunks.
func (d daemon) fetchMissing(ctx context.Context, messenger *msgr.Messenger, peer string) error {
	held, err := d.disk.list()
	if err != nil {
		return err
	}
	conn, err := messenger.Connect(peer)
	if err != nil {
		return err
	}
	stream, err := conn.OpenStream(ctx, &msgr.Message{Type: typeRecover, Priority: msgr.PriorityLow})
	if err != nil {
		return err
	}
	defer stream.Close()
	for id := range held {
		if err := stream.Send(&msgr.Message{Front: []byte(id)}); err != nil {
			return err
		}
	}
	if err := stream.CloseSend(); err != nil {
		return err
	}
	for m, err := range stream.All() {
		if err != nil {
			return err
		}
		if err := d.disk.put(chunkID(m.Front), m.Data); err != nil {
			return err
		}
	}
	return nil
}

// sendMissing is the other end of fetchMissing. The stream's window holds it to the pace of the peer's disk.
func (d daemon) sendMissing(_ context.Context, m *msgr.Message) error {
	stream := m.Stream()
	missing, err := d.disk.list()
	if err != nil {
		return err
	}
	for held, err := range stream.All() {
		if err != nil {
			return err
		}
		delete(missing, chunkID(held.Front))
	}
	for id := range missing {
		data, err := d.disk.get(id)
		if err != nil {
			log.Printf("leaving a chunk out of a recovery: %v", err) // The other peer may have a good copy.
			continue
		}
		if err := stream.Send(&msgr.Message{Front: []byte(id), Data: data}); err != nil {
			return err
		}
	}
	return nil
}
