import torch

from hf_han.training.optimizer import RowwiseAdamW, clip_gradients


def test_sparse_and_dense_gradients_give_the_same_update():
    def train_weights(sparse):
        torch.manual_seed(0)
        table, head = torch.nn.Embedding(9, 4, sparse=sparse), torch.nn.Linear(4, 1)
        initial_weight = table.weight.detach().clone()
        optimizer = RowwiseAdamW([{"params": [table.weight]}, {"params": head.parameters()}], lr=0.1)
        for ids in [1, 2, 2], [3], [1, 5, 3]:
            head(table(torch.tensor(ids))).square().sum().backward()
            clip_gradients([table.weight, *head.parameters()], 0.5)
            optimizer.step()
            optimizer.zero_grad()
        assert (table.weight != initial_weight).any(1).nonzero().flatten().tolist() == [1, 2, 3, 5]
        return table.weight, head.weight

    torch.testing.assert_close(train_weights(sparse=True), train_weights(sparse=False))
