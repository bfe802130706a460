package storage

import (
	"context"
	"errors"
	"time"
)

// AnswerTimeout is how long storage may take to answer before it counts as hung.
const AnswerTimeout = 5 * time.Second

// ErrHung is returned when storage has not answered in time.
var ErrHung = errors.New("its storage does not answer")

// Ask runs a function that touches storage, and returns ErrHung if that takes longer than AnswerTimeout or ctx ends.
// Callers that ask the same question at the same time share one answer, so hung storage ties up one thread for each question,
// however often it is repeated.
func Ask[T any](ctx context.Context, s *Store, question string, ask func() (T, error)) (answer T, _ error) {
	select {
	case result := <-s.questions.DoChan(question, func() (any, error) { return ask() }):
		answer, _ = result.Val.(T)
		return answer, result.Err
	case <-time.After(AnswerTimeout):
	case <-ctx.Done():
	}
	return answer, ErrHung
}

// WithTimeout is like Ask, for a question that is asked only once.
func WithTimeout[T any](ctx context.Context, ask func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, AnswerTimeout)
	defer cancel()
	type answer struct {
		value T
		err   error
	}
	answered := make(chan answer, 1)
	go func() {
		value, err := ask(ctx)
		answered <- answer{value, err}
	}()
	select {
	case a := <-answered:
		return a.value, a.err
	case <-ctx.Done():
		var none T
		return none, ErrHung
	}
}
