import pytest

HEAD = "layer = nn.Linear(4, 4)\nx = torch.randn(3, 4)\n"


@pytest.mark.parametrize(
    ("write", "fixed"),
    [
        ("y += x", "y = y + x"),
        ("y *= x + 1", "y = y * (x + 1)"),
        ("y[0] = 0", "y = y.clone()\ny[0] = 0"),
        ("y[:, 1] *= 2", "y = y.clone()\ny[:, 1] *= 2"),
        ("y.mul_(2)", "y = y.mul(2)"),
        ("y.view(-1).zero_()", "layer(x).sigmoid().clone()"),
        ("y = F.relu(y, inplace=True)", "inplace=False"),
    ],
)
def test_each_kind_of_write_is_blamed_and_fixed(bench, write, fixed):
    code = f"{HEAD}y = layer(x).sigmoid()\n{write}  # <- inplace-on-saved-tensor\ny.sum().backward()\n"
    (finding,) = bench.traced(code)
    assert finding.fixes[0].verified
    assert fixed in bench.fixed(finding)
    assert [item.span.line for item in finding.related] == [finding.span.line - 1, finding.span.line + 1]


def test_every_write_is_reported_in_one_run(bench):
    bench.traced(f"""{HEAD}a = layer(x).exp()
a += 1  # <- inplace-on-saved-tensor
b = layer(a).tanh()
b[0] = 0  # <- inplace-on-saved-tensor
c = torch.cat([a, b])
c[0] = 0
c.sum().backward()
""")


def test_an_inplace_layer_is_blamed_where_it_is_built(bench):
    (finding,) = bench.traced("""
        model = nn.Sequential(
            nn.Linear(4, 4),
            nn.Sigmoid(),
            nn.Dropout(0.5, inplace=True),  # <- inplace-on-saved-tensor
        )
        model(torch.randn(2, 4)).sum().backward()
    """)
    assert "inplace=False" in bench.fixed(finding)


def test_a_tensor_saved_by_a_write_to_a_slice(bench):
    bench.traced(f"""{HEAD}y, scale = layer(x), layer(x)[0]
y[0].mul_(scale)
scale += 1  # <- inplace-on-saved-tensor
y.sum().backward()
""")


def test_a_program_without_backward_gets_a_warning(bench):
    (finding,) = bench.traced("""
        class Net(nn.Linear):
            def forward(self, x):
                y = super().forward(x).relu()
                y[0] = 0  # <- inplace-on-saved-tensor
                return y
        Net(4, 4)(torch.randn(2, 4))
    """)
    assert finding.severity == "warning"


def test_a_step_between_two_backwards(bench):
    (finding,) = bench.traced("""
        maker, critic = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), nn.Linear(2, 1)
        optimizer = torch.optim.SGD(maker.parameters(), lr=0.1)
        made = maker(torch.randn(3, 2))
        critic(made).sum().backward(retain_graph=True)
        optimizer.step()  # <- inplace-on-saved-tensor
        critic(made).mean().backward()
    """)
    assert "critic(made.detach()).mean()" in bench.fixed(finding)


def test_writes_that_backward_does_not_mind(bench):
    bench.traced(f"""{HEAD}out = layer(x)
out += x
out = F.relu(out, inplace=True)
out.sum().backward()
out[0] = 0
with torch.no_grad():
    layer(x).sigmoid().mul_(2)
""")
